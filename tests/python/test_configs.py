"""Weights lie only beside their own config, and marks and requests are never passed over."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from model_support import (
    config_of,
    convert,
    fixture_as,
    fixture_config,
    floats_of,
    left_alone,
    metadata_of,
    scaled_fp8,
    write_folder,
)
from quantized_support import FIXTURES, tiny_model, train_bpe
from remote_support import Web, isolate
from support import assert_same, run_cli
from tensorkeep import SafetensorError

FLOATS = {"layer.weight": torch.arange(8.0).reshape(2, 4)}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("there", ["gptq_v2-4", "awq", None])
def test_one_file_brings_its_config_into_a_folder(there, tmp_path):
    out = tmp_path / "out"
    if there:
        shutil.copytree(FIXTURES / there, out)
        (out / "quant_config.json").write_text('{"w_bit": 4}')
    convert(FIXTURES / "gptq-4/model.safetensors", f"{out}/", force=True)
    assert_same(floats_of(out), floats_of(FIXTURES / "gptq-4"))
    assert sorted(contents(out)) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("name", ["model.safetensors", "other.safetensors"])
def test_a_file_is_not_written_under_a_config_that_misreads_it(name, tmp_path):
    before = contents(out := shutil.copytree(FIXTURES / "gptq_v2-4", tmp_path / "out"))
    with pytest.raises(SafetensorError, match="config"):
        convert(FIXTURES / "gptq-4", out / name, force=True)
    assert contents(out) == before


@pytest.mark.parametrize("target", ["", "model.safetensors"])
def test_floats_do_not_replace_the_weights_of_a_quantized_config(target, tmp_path):
    out = shutil.copytree(FIXTURES / "gptq-4", tmp_path / "out")
    save_file(FLOATS, tmp_path / "mine.safetensors")
    with pytest.raises(SafetensorError, match="quantized differently"):
        convert(tmp_path / "mine.safetensors", out / target, force=True)


def test_floats_may_join_a_config_that_waits_for_them(tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "config.json").write_text('{"model_type": "mine"}')
    torch.save(FLOATS, tmp_path / "last.ckpt")
    (tmp_path / "config.json").write_text('{"unrelated": true}')
    assert left_alone(convert(tmp_path / "last.ckpt", out)) == {"config.json"}
    assert config_of(out) == {"model_type": "mine"}


def test_a_config_that_is_there_already_is_not_in_the_way(tmp_path):
    folder = write_folder(tmp_path / "in", FLOATS, {"a": 1})
    (out := tmp_path / "out").mkdir()
    shutil.copy(folder / "config.json", out)
    assert not convert(folder / "model.safetensors", out).left_alone


def test_codes_that_lose_their_config_are_reported(path):
    assert left_alone(convert(FIXTURES / "gptq-4", path)) == {"layer.weight"}
    assert not convert(FIXTURES / "nf4", path.with_name("nf4.safetensors")).left_alone


@pytest.mark.parametrize("source", ["", "model.safetensors"])
@pytest.mark.parametrize("target", ["", "model.safetensors"])
def test_in_place_the_config_follows_or_the_call_is_refused(source, target, tmp_path):
    folder = write_folder(tmp_path / "floats", FLOATS, {"dtype": "float32"})
    convert(folder / source, folder / target, dtype="float16", force=True)
    assert config_of(folder) == {"dtype": "float16"}

    config = fixture_config("mlx-4", a={"bits": 6, "group_size": 32})
    before = contents(folder := write_folder(tmp_path / "mlx", fixture_as("mlx-6", "a"), config))
    for options in ({"dequantize": True}, {"rename": {"^a.": "b."}}):
        with pytest.raises(SafetensorError, match="cannot be replaced at once"):
            convert(folder / source, folder / target, force=True, **options)
    assert contents(folder) == before


def test_a_new_file_beside_the_input_leaves_the_config_without_force(tmp_path):
    torch.save(FLOATS, tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_text('{"dtype": "float32"}')
    report = convert(
        tmp_path / "pytorch_model.bin", tmp_path / "model.safetensors", dtype="float16"
    )
    assert (left_alone(report), config_of(tmp_path)) == ({"config.json"}, {"dtype": "float32"})


@pytest.mark.parametrize(("source", "variant"), [("", "bf16"), ("model.bf16.safetensors", None)])
def test_a_float_variant_does_not_take_the_main_weights_quantization(source, variant, tmp_path):
    folder = shutil.copytree(FIXTURES / "gptq-4", tmp_path / "in")
    save_file(FLOATS, folder / "model.bf16.safetensors")
    report = convert(folder / source, f"{tmp_path}/out/", variant=variant)
    assert "quantization_config" not in config_of(tmp_path / "out")
    assert [note.name for note in report.changed] == ["config.json"]


def test_a_quantized_variant_under_a_float_config_is_reported(tmp_path):
    folder = write_folder(tmp_path / "in", FLOATS, {})
    shutil.copy(FIXTURES / "nf4/model.safetensors", folder / "model.nf4.safetensors")
    assert left_alone(convert(folder, tmp_path / "out", variant="nf4")) == {"config.json"}
    assert not convert(folder, tmp_path / "floats", variant="nf4", dequantize=True).left_alone


def test_files_of_a_replaced_model_that_stay_are_named(tmp_path):
    out = write_folder(tmp_path / "out", FLOATS, {"model_type": "old"})
    (out / "tokenizer.json").write_text("{}")
    folder = write_folder(tmp_path / "in", FLOATS, {"model_type": "new"})
    assert left_alone(convert(folder, out, force=True)) == {"tokenizer.json"}
    assert not convert(folder, out, force=True).left_alone


def test_a_failed_replacement_leaves_no_new_weights_under_the_old_config(tmp_path):
    out = write_folder(tmp_path / "out", {"old": torch.ones(1)}, {"model_type": "old"})
    (out / "vocab.txt/in the way").mkdir(parents=True)
    folder = write_folder(tmp_path / "in", FLOATS, {"model_type": "new"})
    (folder / "vocab.txt").write_text("a")
    with pytest.raises((SafetensorError, OSError), match="vocab"):
        convert(folder, out, force=True)
    assert "old" in load_file(out / "model.safetensors") or not (out / "config.json").exists()


def test_an_adapter_in_shards_is_reported(tmp_path):
    (folder := tmp_path / "in").mkdir()
    save_file({name: torch.ones(8) for name in "ab"}, folder / "adapter_model.safetensors")
    report = convert(folder, tmp_path / "out", max_shard_size=32)
    assert left_alone(report) == {"adapter_model.safetensors.index.json"}


def test_an_http_folder_brings_autogptqs_settings(tmp_path, monkeypatch):
    folder = write_folder(tmp_path / "in", fixture_as("gptq_v2-4", "a"), {})
    settings = fixture_config("gptq_v2-4")["quantization_config"]
    (folder / "quantize_config.json").write_text(json.dumps(settings))
    isolate(monkeypatch, tmp_path)
    with Web() as server:
        server.add_folder("m", folder)
        convert(f"{server.url}/m/", tmp_path / "out")
    assert_same(floats_of(tmp_path / "out"), floats_of(folder))


def test_an_edited_config_keeps_its_order_and_pythons_numbers(tmp_path):
    config = {"z": float("inf"), "dtype": "float32", "a": [-float("inf"), 10**30, 1e-5, "NaN", "é"]}
    convert(write_folder(tmp_path / "in", FLOATS, config), tmp_path / "out", dtype="bfloat16")
    assert list(config_of(tmp_path / "out").items()) == list(
        (config | {"dtype": "bfloat16"}).items()
    )


def test_a_config_that_cannot_be_edited_is_reported(tmp_path):
    folder = write_folder(tmp_path / "in", FLOATS)
    (folder / "config.json").write_text('{"dtype": "float32",} // mine')
    assert left_alone(convert(folder, tmp_path / "out", dtype="float16")) == {"config.json"}
    assert not convert(folder, tmp_path / "out.safetensors", dtype="float16").left_alone


HASHES = {"modelspec.hash_sha256": "0xab", "sshs_model_hash": "ab", "sshs_legacy_hash": "ab"}


@pytest.mark.parametrize(
    "options",
    [{"dtype": "float16"}, {"exclude": "a"}, {"rename": {"a": "c"}}, {"max_shard_size": 16}],
)
def test_hashes_of_the_old_bytes_are_removed(options, tmp_path):
    others = {"ss_sd_model_hash": "cd", "format": "pt"}
    save_file({"a": torch.ones(4), "b": torch.ones(4)}, tmp_path / "in", HASHES | others)
    report = convert(tmp_path / "in", f"{tmp_path}/out/", **options)
    assert tensorkeep.open(tmp_path / "out").metadata() == others
    assert HASHES.keys() <= report.skipped.keys()


def test_a_hash_stays_while_the_bytes_do(tmp_path, path):
    save_file({"a": torch.ones(4), "b": torch.ones(4).double()}, tmp_path / "in", HASHES)
    convert(tmp_path / "in", path, metadata={"title": "x"})
    assert metadata_of(path) == HASHES | {"title": "x"}
    assert path.read_bytes()[-48:] == (tmp_path / "in").read_bytes()[-48:]


def test_dequantizing_names_the_marks_and_scales_that_it_removes(tmp_path, path):
    codes, scale = scaled_fp8(torch.randn(4, 8))
    mark = torch.tensor(list(b'{"format": "float8_e4m3fn"}'), dtype=torch.uint8)
    removed = {
        "net.scaled_fp8": torch.zeros(2).to(codes.dtype),
        "net.attn.k_scale": torch.ones(()),
        "net.fc.scale_input": torch.ones(()),
    }
    kept = {"net.fc.weight": codes, "net.fc.scale_weight": scale, "net.fc.comfy_quant": mark}
    marks = {"_quantization_metadata": '{"layers": {}}', "modelspec.data_format": "fp8"}
    save_file(kept | removed, tmp_path / "in", marks | {"format": "pt"})
    report = convert(tmp_path / "in", path, dequantize=True)
    assert_same(load_file(path), {"net.fc.weight": codes.float() * scale})
    assert (metadata_of(path), set(report.skipped)) == ({"format": "pt"}, {*removed, *marks})


def test_ggufs_type_is_not_carried_to_its_floats(tmp_path, path):
    tiny_model(tmp_path / "in", mystery=3)
    train_bpe(tmp_path / "in")
    assert "mystery" in convert(tmp_path / "in", tmp_path / "m.gguf", quantize="Q8_0").skipped
    convert(tmp_path / "m.gguf", path)
    assert "general.file_type" not in metadata_of(path)
    assert metadata_of(path)["general.architecture"] == "llama"


@pytest.mark.parametrize(
    ("model_type", "experts", "label"),
    [("llama", False, "pt"), ("mixtral", True, "mlx"), ("qwen3_next", False, "mlx")],
)
def test_mlxs_floats_are_relabelled_only_if_transformers_loads_them(
    model_type, experts, label, tmp_path
):
    tensors = fixture_as("mlx-4", "model.layers.0.mlp.switch_mlp.up_proj" if experts else "a")
    tensors = {name: torch.stack([each] * 2) if experts else each for name, each in tensors.items()}
    config = fixture_config("mlx-4") | {"model_type": model_type}
    folder = write_folder(tmp_path / "in", tensors, config, {"format": "mlx"})
    report = convert(folder, tmp_path / "out", dequantize=True)
    assert metadata_of(tmp_path / "out/model.safetensors")["format"] == label
    assert ("format" in left_alone(report)) == (label == "mlx")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"exclude": "absent.*"}, "absent.*"),
        ({"rename": {"absent": "x"}}, "absent"),
        ({"dtype_for": {"absent": "float16"}}, "absent"),
        ({"dtype_for": {"ids": "float16"}}, "ids"),
        ({"dtype": "float16"}, "narrow"),
        ({"dequantize": True}, "narrow"),
        ({"dequantize": True, "include": "wide"}, None),
        ({"tied": "drop"}, "tied weights"),
        ({"dequantize": True, "dtype": "float16"}, None),
    ],
)
def test_a_request_that_does_nothing_is_named(options, named, tmp_path, path):
    narrow = torch.randn(4, 4).to(torch.float8_e4m3fn)
    save_file({"narrow": narrow, "wide": torch.ones(2), "ids": torch.arange(2)}, tmp_path / "in")
    assert left_alone(convert(tmp_path / "in", path, **options)) == {named} - {None}
    if options.keys() == {"dequantize", "dtype"}:
        assert_same(load_file(path), floats_of(tmp_path / "in", dtype="float16"))
        assert torch.equal(load_file(path)["narrow"], narrow.half())


def test_an_adapter_beside_a_model_is_named_and_its_config_stays_behind(tmp_path):
    folder = write_folder(tmp_path / "in", FLOATS, {})
    save_file(FLOATS, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text("{}")
    done = run_cli("convert", folder, tmp_path / "out")
    assert "warning: adapter_model.safetensors: this adapter is not applied" in done.stderr
    assert "adapter_config.json" in done.stdout
    assert sorted(contents(tmp_path / "out")) == ["config.json", "model.safetensors"]
    assert "adapter_model.safetensors" in tensorkeep.open(folder).skipped


@pytest.mark.parametrize("scheme", ["fp8", "nf4"])
def test_quantizing_warns_of_nothing_and_takes_a_dtype_by_name(scheme, tmp_path):
    tiny_model(tmp_path / "in")
    options = ("--quantize", scheme, "--dtype", "bf16", "--dtype-for", "*.o_proj=f32")
    assert run_cli("convert", tmp_path / "in", tmp_path / "out", *options).stderr == ""
    name = "model.layers.1.self_attn.o_proj.weight"
    assert torch.equal(
        load_file(tmp_path / "out/model.safetensors")[name],
        load_file(tmp_path / "in/model.safetensors")[name],
    )


def test_a_folder_whose_tables_are_all_skipped_is_an_error(tmp_path):
    (tmp_path / "a.txt").write_text("1.5,2.5\n" * 3)
    done = run_cli("inspect", tmp_path, "--separator", ";")
    assert (done.returncode, "no table of numbers" in done.stderr) == (1, True)
