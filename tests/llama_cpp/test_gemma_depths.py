"""llama.cpp scales the queries of a Gemma differently if it is as deep as the 27B model."""

import dataclasses

import pytest
from test_family_logits import logits_of
from test_llama_cpp import PROMPT, tokens_of

import tensorkeep
from family_support import FAMILIES, distance, load_whole, outputs_of, tiny_family


# The first is the heads' share of the width, as in the 27B model, and the second a head's size.
@pytest.mark.parametrize("scalar", [16, 32])
@pytest.mark.parametrize(("name", "layers"), [("gemma2", 46), ("gemma3_text", 62)])
def test_a_deep_model_keeps_its_scale_both_ways(name, layers, scalar, tmp_path, monkeypatch):
    case = FAMILIES[name]
    deep = {"num_hidden_layers": layers, "layer_types": None, "query_pre_attn_scalar": scalar}
    monkeypatch.setitem(FAMILIES, name, dataclasses.replace(case, settings=case.settings | deep))
    model = tiny_family(tmp_path / "model", name)
    path = tmp_path / "model.gguf"
    tensorkeep.convert(tmp_path / "model", path, durable=False)
    assert distance(logits_of(path), outputs_of(model, tokens_of(path, PROMPT))) < 0.01

    tensorkeep.convert(path, tmp_path / "back", layout="transformers", durable=False)
    assert distance(outputs_of(load_whole(tmp_path / "back")), outputs_of(model)) < 1e-3
