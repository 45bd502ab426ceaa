"""Every kind of output is the same, byte for byte, as this machine's."""

import json
import shutil

import port_models
import pytest
import torch

from family_support import tiny_family

DTYPES = [
    "f64",
    "f32",
    "f16",
    "bf16",
    "f8_e5m2",
    "f8_e4m3",
    "f8_e5m2fnuz",
    "f8_e4m3fnuz",
    "f8_e8m0",
]
# Between them, these mixes use every encoder.
PLAIN_MIXES = ["F16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K_S", "Q4_K_M", "Q5_K_M"]
PLAIN_MIXES += ["IQ4_NL", "IQ4_XS", "IQ3_S"]
WEIGHTED_MIXES = ["Q4_0", "Q5_1", "Q2_K", "Q3_K_S", "Q4_K_M", "Q6_K", "IQ4_XS", "IQ3_XXS"]
WEIGHTED_MIXES += ["IQ2_XXS", "IQ2_XS", "IQ2_M"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for seed, name in enumerate(["llama", "tuned", "other"]):
        port_models.write_llama(folder / name, seed)
    port_models.write_llama_importance(folder / "importance.gguf")
    port_models.write_lora(folder / "lora", is_dora=False)
    port_models.write_lora(folder / "dora", is_dora=True)
    port_models.write_bit_patterns(folder / "bits.safetensors")
    for seed in (1, 2):
        port_models.write_vectors(folder / f"vectors{seed}.safetensors", seed)
    return folder


@pytest.fixture
def job(pair, inputs):
    """Runs commands in turn. A word that starts with @ names an input."""

    def run(*commands):
        for command in commands:
            words = [inputs / each[1:] if each[0] == "@" else each for each in command.split()]
            pair.assert_same_files(*words)

    return run


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_cast_of_any_bits(dtype, job):
    job(f"convert @bits.safetensors out.safetensors --dtype {dtype}")


def test_shards_with_their_index_checksums_and_config(job, pair):
    job("convert @llama out/ --dtype f16 --max-shard-size 400KB --checksum --rename ^model.=net.")
    assert "out/model.safetensors.index.json" in pair.port.files()
    pair.assert_same_text("hash", "out")
    assert ": ok" in pair.port.output_of("verify", "out")
    job("convert out joined.safetensors")


def test_a_file_of_many_tiles_is_replaced(job):
    job(
        "convert @llama out.safetensors",
        "convert @llama wide.safetensors --dtype f64 --checksum",
        "convert wide.safetensors out.safetensors --force --threads 3",
    )


@pytest.mark.parametrize("scheme", ["fp8", "fp8-block", "mxfp4", "nvfp4", "nf4"])
def test_a_quantized_folder_and_its_way_back(scheme, job):
    job(f"convert @llama out/ --quantize {scheme}", "convert out back/ --dequantize")


def test_fp8_for_comfyui(job):
    job("convert @llama out.safetensors --quantize fp8-comfy")


@pytest.mark.parametrize("mix", PLAIN_MIXES)
def test_gguf_and_its_way_back(mix, job):
    job(f"convert @llama out.gguf --quantize {mix}", "convert out.gguf back/ --layout transformers")


@pytest.mark.parametrize("mix", WEIGHTED_MIXES)
def test_gguf_with_an_importance_matrix(mix, job):
    job(
        f"convert @llama out.gguf --quantize {mix} --imatrix @importance.gguf",
        "convert out.gguf back.safetensors --dequantize",
    )


def test_split_gguf_with_mxfp4(job):
    job("convert @llama out.gguf --dtype-for *_proj.weight=MXFP4 --max-shard-size 300KB")


@pytest.mark.parametrize(
    "family",
    [
        "llama3",  # pow, for the frequencies
        "phi4-mini",  # log and sqrt, for LongRoPE
        "qwen3_next-fused-yarn",  # exp and log, for the decay
        "gpt_oss",
    ],
)
def test_a_family_whose_export_computes_numbers(family, pair, tmp_path):
    tiny_family(tmp_path / "model", family, torch.bfloat16)
    pair.assert_same_files("convert", tmp_path / "model", "out.gguf")
    pair.assert_same_files("convert", "out.gguf", "back/", "--layout", "transformers")


@pytest.mark.parametrize(
    "arguments",
    [
        "@llama @tuned @other -o out/",
        "@llama @tuned @other --weights 0.7,0.6,-0.3 --dtype f32 -o out/",
        "@bits.safetensors @bits.safetensors --weights 2,-0.3 -o out.safetensors",
        "@llama @tuned --method slerp --weights 0.3,0.7 --dtype f32 -o out/",
        "@vectors1.safetensors @vectors2.safetensors --method slerp --weights 0.3,0.7 -o out/",
    ],
    ids=["mean", "weights", "any bits", "slerp", "slerp in F64"],
)
def test_a_merge(arguments, job):
    job(f"merge {arguments}")


@pytest.mark.parametrize("adapter", ["lora", "dora"])
def test_an_adapter_is_merged(adapter, job):
    job(f"convert @llama out/ --adapter @{adapter} --adapter-scale 0.8 --dtype f32")


def test_an_adapter_as_gguf(job):
    job("convert @lora out.gguf --base @llama")


def test_ranks_are_split_and_joined(pair, inputs):
    pair.run_both("split", inputs / "llama", "ranks/", "--tp", "2")
    # Each split has a random id, which keeps its files from being mixed with another's.
    for program in (pair.port, pair.native):
        (manifest,) = (program.folder / "ranks").glob("tensorkeep*.json")
        drawn = json.loads(manifest.read_text())["id"].encode()
        for file in manifest.parent.iterdir():
            file.write_bytes(file.read_bytes().replace(drawn, b"0" * len(drawn)))
    pair.assert_same_files("convert", "ranks", "joined/")


def test_a_file_for_torch_and_its_way_back(job):
    job("convert @llama/model.safetensors out.pt --to-torch", "convert out.pt back.safetensors")


def test_metadata_is_edited(job, pair):
    job(
        "convert @llama out.safetensors --metadata draft=1 --metadata größe=模型🙂",
        "metadata out.safetensors --remove draft --set автор=Zoë",
    )
    assert pair.port.output_of("metadata", "out.safetensors", "--get", "größe") == "模型🙂\n"
    pair.assert_same_text("metadata", "out.safetensors", "--json")


def test_names_beyond_ascii(pair, inputs, tmp_path):
    source = shutil.copytree(inputs / "llama", tmp_path / "modèle 模型")
    (source / "заметки🙂.txt").write_bytes(b"one\ntwo\r\n\x1a")
    pair.assert_same_files("convert", source, "выход 🙂/ü/", "--max-shard-size", "600KB")
    assert "выход 🙂/ü/заметки🙂.txt" in pair.port.files()
    pair.assert_same_files("convert", "выход 🙂/ü", "重み.safetensors")


def test_a_path_longer_than_260_characters(job):
    deep = "/".join(["a-folder-with-a-name-of-forty-characters"] * 8)
    job(f"convert @llama {deep}/ --max-shard-size 600KB", f"convert {deep} back.safetensors")
