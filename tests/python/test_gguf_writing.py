"""The GGUF that we write, as the `gguf` package reads it. tests/llama_cpp runs it."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch

import tensorkeep
from quantized_support import change_weights, edit_json, tiny_model, train_bpe
from support import MIB, run_cli, run_python
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file

# The most that each may change normally distributed values, as a share of their RMS.
ERRORS = {
    "Q8_0": 0.0054,
    "Q4_0": 0.084,
    "Q4_1": 0.074,
    "Q5_0": 0.042,
    "Q5_1": 0.036,
    "Q4_K": 0.072,
    "Q5_K": 0.037,
    "Q6_K": 0.018,
    "Q3_K": 0.152,
    "Q2_K": 0.31,
    "IQ4_NL": 0.078,
    "IQ4_XS": 0.078,
    "IQ3_S": 0.17,
    "F16": 3e-4,
    "BF16": 2e-3,
    "F32": 0,
}
# These work only with an importance matrix.
WEIGHTED_TYPES = ["Q2_K_S", "IQ3_XXS", "IQ3_XS", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M"]
TYPES = [
    *("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"),
    *("Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "Q6_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q2_K"),
    *("IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_M", "MXFP4_MOE"),
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    tiny_model(folder, hidden_size=256, intermediate_size=288)
    train_bpe(folder)
    return folder


@pytest.fixture
def llama(original, tmp_path):
    return shutil.copytree(original, tmp_path / "llama")


def export(folder, name="out.gguf", **options):
    tensorkeep.convert(folder, folder.parent / name, force=True, durable=False, **options)
    return gguf.GGUFReader(folder.parent / name)


def values_of(reader):
    return {each.name: gguf.dequantize(each.data, each.tensor_type) for each in reader.tensors}


@pytest.mark.filterwarnings("ignore:MXFP4_MOE")
@pytest.mark.parametrize("kind", TYPES)
def test_each_type_is_close_and_its_reported_error_is_true(llama, kind):
    exact = values_of(export(llama, "exact.gguf"))
    report = tensorkeep.convert(llama, llama.parent / "out.gguf", quantize=kind.lower())
    reported = {each.name: each.relative_error for each in report.quantized}
    reader = gguf.GGUFReader(llama.parent / "out.gguf")
    assert gguf.LlamaFileType(reader.fields["general.file_type"].contents()).name.endswith(kind)
    for tensor, values in zip(reader.tensors, values_of(reader).values(), strict=True):
        error = np.linalg.norm(values - exact[tensor.name]) / np.linalg.norm(exact[tensor.name])
        assert error <= ERRORS["F32" if "norm" in tensor.name else tensor.tensor_type.name]
        if tensor.tensor_type.name.startswith(("Q", "IQ")):
            assert reported[tensor.name] == pytest.approx(error, rel=0.02)


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q5_1", "Q4_K_S", "Q6_K"])
def test_awkward_rows_survive(llama, kind):
    def change(weights):
        rows = weights["model.layers.0.mlp.up_proj.weight"]
        rows[0], rows[1], rows[2], rows[3] = 0, 3, -3, rows[3].abs() + 1
        rows[4], rows[5], rows[6] = rows[4] * 1e-2, rows[5] * 1e-30, rows[6] * 1e4
        rows[7, 100] = 50

    change_weights(llama, change)
    name = "blk.0.ffn_up.weight"
    exact, found = (
        values_of(export(llama, quantize=each))[name][:8].copy() for each in ("F32", kind)
    )
    assert (
        np.linalg.norm(found - exact, axis=1) <= 0.11 * np.linalg.norm(exact, axis=1) + 1e-6
    ).all()


def test_any_checkpoint_is_an_input_and_unchanged_blocks_are_copied(llama, tmp_path):
    direct = export(llama, "direct.gguf", quantize="Q4_K_M").data.tobytes()
    export(llama, "float.gguf")
    assert export(tmp_path / "float.gguf", quantize="Q4_K_M").data.tobytes() == direct
    assert export(tmp_path / "direct.gguf").data.tobytes() == direct
    torch.save(load_file(llama / "model.safetensors"), llama / "pytorch_model.bin")
    assert export(llama / "pytorch_model.bin", quantize="Q4_K_M").data.tobytes() == direct
    tensorkeep.convert(llama / "model.safetensors", tmp_path / "nf4", quantize="nf4")
    tensorkeep.convert(tmp_path / "nf4", tmp_path / "back", dequantize=True)
    np.testing.assert_equal(
        values_of(export(tmp_path / "nf4", "a.gguf")),
        values_of(export(tmp_path / "back", "b.gguf")),
    )


def test_a_tied_model_has_no_output_unless_its_head_differs(llama):
    edit_json(llama / "config.json", lambda config: config.update(tie_word_embeddings=True))
    assert "output.weight" in values_of(export(llama))
    change_weights(
        llama, lambda each: each["lm_head.weight"].copy_(each["model.embed_tokens.weight"])
    )
    assert "output.weight" not in values_of(export(llama))


def test_a_bias_with_no_place_is_dropped_only_if_it_is_zero(llama, tmp_path):
    change_weights(llama, lambda weights: weights.update({"lm_head.bias": torch.zeros(640)}))
    assert "lm_head.bias" in tensorkeep.convert(llama, tmp_path / "a.gguf").skipped
    weight("lm_head.bias", 1)(llama)
    with pytest.raises(SafetensorError, match="no place"):
        export(llama)


def test_matrices_of_any_name_are_quantized_and_become_floats_on_demand(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "other")
    values = np.ones((4, 32), np.float32)
    kind = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("a.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.add_tensor("b.weight", values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    report = tensorkeep.convert(tmp_path / "in.gguf", tmp_path / "a.gguf", quantize="Q4_0")
    assert [each.scheme for each in report.quantized] == ["Q4_0", "Q4_0"]
    found = export(tmp_path / "in.gguf", dtype="float32").tensors
    assert [each.tensor_type.name for each in found] == ["F32", "F32"]


def test_the_numbers_that_python_writes_into_configs_are_read(llama, tmp_path):
    odd = {"model_max_length": int(1e30), "limit": [-float("inf"), float("nan")], "a": '\\" NaN'}
    (llama / "tokenizer_config.json").write_text(json.dumps(odd | {"chat_template": odd["a"]}))
    setting("config.json", **odd)(llama)
    assert export(llama).fields["tokenizer.chat_template"].contents() == odd["a"]
    tensorkeep.convert(llama, tmp_path / "nf4", quantize="nf4")
    written = json.loads((tmp_path / "nf4/config.json").read_text())
    assert json.dumps({key: written[key] for key in odd}) == json.dumps(odd)


def setting(file, **changes):
    return lambda folder: edit_json(folder / file, lambda content: content.update(changes))


def weight(name, value):
    return lambda folder: change_weights(
        folder, lambda weights: weights[name].view(-1)[9:10].fill_(value)
    )


@pytest.mark.parametrize(
    ("spoil", "kind", "message"),
    [
        (setting("config.json", model_type="bloom"), "F16", "'bloom'.*tensorkeep families"),
        (setting("config.json", hidden_act="gelu"), "F16", "hidden_act"),
        (setting("config.json", rope_scaling={"type": "longrope"}), "F16", "'longrope'"),
        (setting("config.json", num_key_value_heads=4), "F16", "k_proj.*config calls for"),
        (setting("config.json", num_hidden_layers=1), "F16", r"layers\.1.*no place"),
        (setting("config.json", num_hidden_layers=3), "F16", r"layers\.2.*missing"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "F16", "needs the tokenizer"),
        (lambda folder: (folder / "config.json").unlink(), "F16", "needs the model's config"),
        (weight("lm_head.weight", float("nan")), "Q4_K_M", "llama: .*lm_head.*NaN"),
        (weight("lm_head.weight", float("inf")), "F32", "lm_head.*NaN"),
        (weight("model.norm.weight", float("nan")), "Q8_0", r"model\.norm.*NaN"),
        (weight("lm_head.weight", 1e5), "F16", "lm_head.*too large"),
        (weight("model.embed_tokens.weight", 1e9), "Q4_0", "embed_tokens.*too large"),
        (weight("model.embed_tokens.weight", -1e9), "Q4_K_M", "embed_tokens.*too large"),
        (weight("lm_head.weight", 1e9), "Q6_K", "lm_head.*too large"),
        (lambda _: None, "IQ2_XS", "needs an importance matrix.*--imatrix"),
        (lambda _: None, "IQ1_S", "takes F32, F16, BF16, Q8_0"),
    ],
)
def test_a_model_that_would_talk_nonsense_is_not_written(llama, spoil, kind, message):
    spoil(llama)
    with pytest.raises(SafetensorError, match=message):
        export(llama, quantize=kind)
    assert list(llama.parent.iterdir()) == [llama]


def test_no_file_is_replaced_by_accident(llama, tmp_path):
    output = tmp_path / "out.gguf"
    assert (
        "would write" in run_cli("convert", llama, output, "--quantize", "Q8_0", "--dry-run").stdout
    )
    assert not output.exists()
    assert run_cli("convert", llama, output).returncode == 0
    assert "it exists" in run_cli("convert", llama, output).stderr
    assert "it is the input" in run_cli("convert", output, output, "--force").stderr


def test_memory_does_not_follow_the_model(llama):
    rows = 300_000
    setting("config.json", vocab_size=rows)(llama)
    tensors = {
        name: torch.ones(1, 256).expand(rows, 256)
        for name in ("lm_head.weight", "model.embed_tokens.weight")
    }
    change_weights(
        llama,
        lambda weights: weights.update({name: each.contiguous() for name, each in tensors.items()}),
    )
    code = """
        import sys, tensorkeep
        tensorkeep.convert(sys.argv[1], sys.argv[1] + ".gguf", quantize="Q4_K_M", durable=False)
        print(peak_memory())
    """
    assert int(run_python(code, llama, env={"TENSORKEEP_THREADS": "4"})) < 150 * MIB
    shutil.rmtree(llama.parent)
