"""--layout torch gives back the state dict of the module that was exported to ONNX."""

import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch import nn

import tensorkeep
from layout_support import LAYOUTS, Exported, Folded, Scaled, kept_as_stored, placed
from quantized_support import hub_folder
from support import assert_same

ONNX = LAYOUTS / "onnx"
STATE = load_file(ONNX / "exported.safetensors")


@pytest.mark.parametrize("kind", ["traced", "dynamo", "merged"])
def test_an_export_gives_back_its_state_dict(kind, tmp_path):
    state, report = placed(ONNX / f"exported_{kind}.onnx", tmp_path)
    assert report.left_alone == []
    assert_same(state, STATE)
    Exported().load_state_dict(state)
    assert any("constant of the graph" in reason for reason in report.skipped.values())


def test_where_nodes_have_no_names_the_biases_tell(tmp_path):
    state, report = placed(ONNX / "exported_unnamed.onnx", tmp_path)
    kept = kept_as_stored(report)
    stored = tensorkeep.open(ONNX / "exported_unnamed.onnx", "pt").load(names=kept)
    assert_same({name: state[name] for name in kept}, stored)
    found = state.keys() & STATE.keys()
    assert {"layers.0.mlp.0.weight", "layers.1.1.weight", "attention.in_proj_weight"} <= found
    assert_same({name: state[name] for name in found}, {name: STATE[name] for name in found})
    assert sum(name.startswith("onnx::MatMul") for name in kept) == 5  # those with no bias


@pytest.mark.parametrize("kind", ["traced", "dynamo", "slim"])
def test_a_folded_batch_norm_is_reported(kind, tmp_path):
    state, report = placed(ONNX / f"folded_{kind}.onnx", tmp_path)
    assert "batch norm" in dict(report.left_alone)["conv"]
    original, folded = Folded().eval(), Folded().eval()
    original.load_state_dict(load_file(ONNX / "folded.safetensors"))
    folded.conv, folded.norm = nn.Conv1d(4, 4, 2), nn.Identity()
    if kind != "traced":  # torch.export folds a norm into a linear layer too
        folded.last_norm = nn.Identity()
    if kind == "dynamo":  # OnnxSlim removes the metadata that says so
        assert "'dense'" in dict(report.left_alone)["conv"]
    folded.load_state_dict(state)
    x = torch.randn(2, 4, 5)
    torch.testing.assert_close(folded(x), original(x))


@pytest.mark.parametrize("kind", ["runtime", "slim"])
def test_a_weight_that_an_optimizer_changed_is_named(kind, tmp_path):
    original = load_file(ONNX / "scaled.safetensors")
    state, report = placed(ONNX / f"scaled_{kind}.onnx", tmp_path)
    assert state.keys() <= Scaled().state_dict().keys()
    changed = {name for name in state if not torch.equal(state[name], original[name])}
    assert changed
    warned = " ".join(f"'{name}' {reason}" for name, reason in report.left_alone)
    assert "an optimizer has folded" in warned
    assert all(f"'{name.split('.')[0]}'" in warned for name in changed)
    assert "plain.weight" in state.keys() - changed


@pytest.mark.parametrize(
    ("file", "error"), [("bert_fused", 0), ("distilbert_fused", 0), ("bert_quantized", 0.01)]
)
def test_fused_attention_is_split_into_its_projections(file, error, tmp_path):
    state, report = placed(ONNX / f"{file}.onnx", tmp_path, dequantize=error > 0)
    assert report.left_alone == []
    expected = load_file(ONNX / f"{file.split('_')[0]}.safetensors")
    torch.testing.assert_close(state, expected, atol=error, rtol=0)


def test_fused_attention_of_an_unknown_family_is_kept_as_stored(tmp_path):
    state, report = placed(ONNX / "bert_unknown.onnx", tmp_path)
    fused = {name for name in tensorkeep.open(ONNX / "bert_unknown.onnx") if "qkv" in name}
    assert len(fused) == 4
    assert fused <= kept_as_stored(report)
    stored = tensorkeep.open(ONNX / "bert_unknown.onnx", "pt").load(names=fused)
    assert_same({name: state[name] for name in fused}, stored)


def test_pytorchs_names_from_another_exporter_do_not_decide_the_orientation(tmp_path):
    state, report = placed(ONNX / "named.onnx", tmp_path)
    run = load_file(ONNX / "named.safetensors")
    hidden = nn.functional.linear(run["x"], state["first.weight"])
    torch.testing.assert_close(nn.functional.linear(hidden, state["second.weight"]), run["y"])
    assert "transposed for nn.Linear" in dict(report.left_alone)["first.weight"]


def test_other_exporters_matrices_go_by_their_operators(tmp_path):
    state, report = placed(ONNX / "foreign.onnx", tmp_path)
    square = torch.arange(16.0).view(4, 4)
    expected = {"net.dense.weight": square.T, "net.dense.bias": square[0], "W1": square.T}
    assert_same(state, expected | {"W2": square, "W3": square})
    assert kept_as_stored(report) == {"W3"}


def test_quantized_weights_are_placed_once_they_are_dequantized(tmp_path):
    state, report = placed(ONNX / "exported_quantized.onnx", tmp_path, dequantize=True)
    assert report.left_alone == []
    torch.testing.assert_close(state, STATE, atol=0.02, rtol=0)

    state, report = placed(ONNX / "exported_quantized.onnx", tmp_path)
    kept = kept_as_stored(report)
    assert kept
    assert kept == {name for name, reason in report.left_alone if "Add --dequantize" in reason}
    stored = tensorkeep.open(ONNX / "exported_quantized.onnx", "pt")
    parts = [part for weight in stored.quantized.values() for part in weight.parts]
    assert_same({name: state[name] for name in parts}, stored.load(names=parts))


def test_a_statically_quantized_attention_keeps_its_names(tmp_path):
    state, _ = placed(ONNX / "attention_static.onnx", tmp_path, dequantize=True)
    expected = load_file(ONNX / "attention_static.safetensors")
    torch.testing.assert_close(state, expected, atol=0.02, rtol=0)


def test_the_result_can_be_quantized(tmp_path):
    options = {"quantize": "fp8", "quantize_only": "*mlp.0.weight"}
    folder = repository(tmp_path)
    tensorkeep.convert(folder, tmp_path / "out", layout="torch", **options)
    model = tensorkeep.open(tmp_path / "out", "pt")
    assert len(model.quantized) == 2
    torch.testing.assert_close(model.dequantize().load(dtype="float32"), STATE, atol=0.05, rtol=0)


def repository(tmp_path):
    (tmp_path / "in/onnx").mkdir(parents=True)
    (tmp_path / "in/config.json").write_text('{"model_type": "own"}')
    (tmp_path / "in/vocab.txt").write_text("a\nb\n")
    shutil.copy(ONNX / "exported_traced.onnx", tmp_path / "in/onnx/model.onnx")
    shutil.copy(ONNX / "foreign.onnx", tmp_path / "in/onnx/model_other.onnx")
    return tmp_path / "in"


def test_a_repository_stands_for_the_model_in_its_onnx_folder(tmp_path):
    folder = repository(tmp_path)
    report = tensorkeep.convert(folder, tmp_path / "whole", layout="torch")
    assert sorted(report.copied) == ["config.json", "vocab.txt"]
    assert_same(load_file(tmp_path / "whole/model.safetensors"), STATE)
    report = tensorkeep.convert(folder / "onnx/model.onnx", f"{tmp_path}/one/", layout="torch")
    assert report.copied == ["config.json"]
    assert "W1" in tensorkeep.open(folder, variant="other")

    packed = shutil.make_archive(tmp_path / "export", "gztar", tmp_path, "in")
    report = tensorkeep.convert(packed, tmp_path / "unpacked", layout="torch")
    assert sorted(report.copied) == ["config.json", "vocab.txt"]
    assert "onnx/model_other.onnx" in report.skipped
    assert_same(load_file(tmp_path / "unpacked/model.safetensors"), STATE)


@pytest.mark.parametrize(("variant", "error"), [(None, 1e-6), ("quantized", 0.05)])
def test_xenovas_minilm_gives_the_embeddings_of_its_original(variant, error, tmp_path):
    exported = hub_folder("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "onnx/model_quantized.onnx")
    original = hub_folder("sentence-transformers/all-MiniLM-L6-v2")
    options = {"variant": variant, "dequantize": variant is not None}
    report = tensorkeep.convert(exported, tmp_path / "out", layout="torch", **options)
    assert report.left_alone == []
    model, info = transformers.BertModel.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert set(info.pop("missing_keys")) == {"pooler.dense.weight", "pooler.dense.bias"}
    assert not any(info.values())
    assert load_file(tmp_path / "out/model.safetensors").keys() < model.state_dict().keys()

    def embeddings(bert, folder):
        tokens = transformers.AutoTokenizer.from_pretrained(folder)("Weights, and where they go.")
        states = bert(torch.tensor([tokens.input_ids])).last_hidden_state
        return nn.functional.normalize(states.mean(1))

    expected = embeddings(transformers.BertModel.from_pretrained(original), original)
    torch.testing.assert_close(embeddings(model, tmp_path / "out"), expected, atol=error, rtol=0)
