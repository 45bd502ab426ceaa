"""What the cases of each family do not reach: stored MXFP4, and Llama 4 with 128 experts."""

import dataclasses

import pytest
from test_family_logits import logits_of
from test_llama_cpp import PROMPT, export, tokens_of

from family_support import FAMILIES, distance, outputs_of, tiny_family
from gpt_oss_support import mxfp4_gpt_oss


def distance_from(model, path):
    return distance(logits_of(path), outputs_of(model, tokens_of(path, PROMPT)))


@pytest.mark.parametrize("kind", ["F32", "MXFP4_MOE"])
def test_gpt_oss_runs_on_its_stored_blocks(kind, tmp_path):
    model = mxfp4_gpt_oss(tmp_path / "m")
    # llama.cpp rounds the inputs of quantized matrices to 8 bits.
    assert distance_from(model, export(tmp_path / "m", tmp_path / "a.gguf", kind)) < 0.06


def test_maverick_does_not_normalize_queries_and_keys(tmp_path, monkeypatch):
    case = FAMILIES["llama4_text"]
    settings = case.settings | {"num_local_experts": 128, "use_qk_norm": False}
    settings |= {"interleave_moe_layer_step": 2, "intermediate_size": 32}
    monkeypatch.setitem(FAMILIES, "maverick", dataclasses.replace(case, settings=settings))
    model = tiny_family(tmp_path / "m", "maverick")
    assert distance_from(model, export(tmp_path / "m", tmp_path / "a.gguf")) < case.tolerance
