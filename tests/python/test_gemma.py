"""Gemma's configs as they were published, and the settings that llama.cpp would get wrong."""

import json

import gguf
import numpy as np
import pytest
import torch

import tensorkeep
from family_cases import YARN
from family_cases.gemma import FULL, LINEAR, PLAIN, SLIDING
from family_support import distance, load_whole, outputs_of, tiny_family
from quantized_support import change_weights
from tensorkeep import SafetensorError
from tensorkeep.torch import load_rank
from test_family_settings import keys_of, rewrite

COMMON = {
    "attention_bias": False,
    "attention_dropout": 0.0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "head_dim": 32,
    "hidden_size": 64,
    "initializer_range": 0.02,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-06,
    "torch_dtype": "float32",
    "use_cache": True,
    "vocab_size": 640,
}
GEMMA_2B = COMMON | {"model_type": "gemma", "hidden_act": "gelu", "rope_scaling": None}
GEMMA2_9B = COMMON | {
    "model_type": "gemma2",
    "attn_logit_softcapping": 50.0,
    "cache_implementation": "hybrid",
    "final_logit_softcapping": 30.0,
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_activation": "gelu_pytorch_tanh",
    "query_pre_attn_scalar": 32,
    "rope_theta": 10000.0,
    "sliding_window": 4096,
    "sliding_window_size": 4096,
}
GEMMA3_1B = COMMON | {
    "model_type": "gemma3_text",
    "attn_logit_softcapping": None,
    "cache_implementation": "hybrid",
    "final_logit_softcapping": None,
    "hidden_activation": "gelu_pytorch_tanh",
    "query_pre_attn_scalar": 32,
    "rope_local_base_freq": 20000,
    "rope_scaling": None,
    "rope_theta": 1000000,
    "sliding_window": 512,
    "sliding_window_pattern": 2,
    "tie_word_embeddings": False,
}
# It leaves most settings to the class.
GEMMA3_4B = {
    "model_type": "gemma3",
    "boi_token_index": 255999,
    "eoi_token_index": 256000,
    "image_token_index": 262144,
    "mm_tokens_per_image": 4,
    "text_config": COMMON
    | {
        "model_type": "gemma3_text",
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
        "sliding_window": 1024,
    },
}
GEMMA4_TEXT = COMMON | {
    "model_type": "gemma4_text",
    "attention_k_eq_v": False,
    "enable_moe_block": False,
    "expert_intermediate_size": None,
    "final_logit_softcapping": 30.0,
    "global_head_dim": 64,
    "hidden_activation": "gelu_pytorch_tanh",
    "hidden_size_per_layer_input": 32,
    "layer_types": [SLIDING, FULL] * 2,
    "num_experts": None,
    "num_global_key_value_heads": None,
    "num_kv_shared_layers": 2,
    "rope_parameters": {
        FULL: {"partial_rotary_factor": 0.25, "rope_theta": 1e6, "rope_type": "proportional"},
        SLIDING: {"rope_theta": 10000.0, "rope_type": "default"},
    },
    "sliding_window": 512,
    "tie_word_embeddings": True,
    "top_k_experts": None,
    "use_bidirectional_attention": None,
    "use_double_wide_mlp": True,
    "vocab_size_per_layer_input": 640,
}
GEMMA4_E2B = {
    "model_type": "gemma4",
    "audio_token_id": 258881,
    "boa_token_id": 256000,
    "boi_token_id": 255999,
    "eoa_token_id": 258883,
    "eoa_token_index": 258883,
    "eoi_token_id": 258882,
    "image_token_id": 258880,
    "text_config": GEMMA4_TEXT,
    "video_token_id": 258884,
    "vision_soft_tokens_per_image": 280,
}
GEMMA4_26B = GEMMA4_TEXT | {
    "attention_k_eq_v": True,
    "enable_moe_block": True,
    "hidden_size_per_layer_input": 0,
    "moe_intermediate_size": 96,
    "num_experts": 4,
    "num_global_key_value_heads": 2,
    "num_key_value_heads": 4,
    "num_kv_shared_layers": 0,
    "tie_word_embeddings": False,
    "top_k_experts": 2,
    "use_bidirectional_attention": "vision",
}
PERIOD = "attention.sliding_window_pattern"
PUBLISHED = {
    "gemma": (GEMMA_2B, {"rope.freq_base": 1e4}),
    "gemma2": (GEMMA2_9B, {PERIOD: 2, "attn_logit_softcapping": 50}),
    "gemma3_text-full": (GEMMA3_1B, {PERIOD: 2, "rope.freq_base_swa": 2e4}),
    "gemma3": (
        GEMMA3_4B,
        {"rope.freq_base": 1e6, "rope.freq_base_swa": 1e4, "rope.scaling.factor": 8},
    ),
    "gemma4": (
        GEMMA4_E2B,
        {"feed_forward_length": [128, 128, 256, 256], "attention.key_length": 64},
    ),
    "gemma4_text-experts": (
        GEMMA4_26B,
        {"attention.head_count_kv": [4, 2, 4, 2], PERIOD: [True, False] * 2},
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_config_exports_with_no_remark_on_its_settings(name, tmp_path):
    config, expected = PUBLISHED[name]
    tiny_family(tmp_path / "m", name)
    saved = json.loads((tmp_path / "m/config.json").read_text())
    towers = {key: saved[key] for key in ("vision_config", "audio_config") if key in saved}
    (tmp_path / "m/config.json").write_text(json.dumps(config | towers))
    keys, remarks = keys_of(tmp_path / "m")
    assert {key: keys[key] for key in expected} == expected
    assert [each for each in remarks if not each.endswith("*")] == []


@pytest.mark.parametrize(
    ("name", "change", "key"),
    [
        ("gemma2", {"attn_logit_softcapping": None}, "attn_logit_softcapping"),
        ("gemma2", {"layer_types": [FULL] * 4}, "layer_types"),
        ("gemma2", {"hidden_activation": "gelu"}, "hidden_activation"),
        ("gemma2", {"query_pre_attn_scalar": 0}, "query_pre_attn_scalar"),
        ("gemma3_text", {"layer_types": [FULL, SLIDING] * 2}, "layer_types"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"rope_parameters": {FULL: YARN, SLIDING: PLAIN}}, "full_attention.rope"),
        ("gemma3_text", {"rope_parameters": {FULL: PLAIN, SLIDING: LINEAR}}, "sliding_attention"),
        ("gemma4_text-experts", {"num_kv_shared_layers": 1}, "num_kv_shared_layers"),
        ("gemma4_text-experts", {"num_kv_shared_layers": 5}, "num_kv_shared_layers"),
        ("gemma4_text-experts", {"use_bidirectional_attention": "all"}, "use_bidirectional"),
        ("gemma4_text-experts", {"per_layer_config": {"1": {"head_dim": 64}}}, "per_layer_config"),
        ("gemma4_text-experts", {"per_layer_config": {"4": {"head_dim": 64}}}, "per_layer_config"),
        ("gemma4_text-experts", {"hidden_size_per_layer_input": 32}, "vocab_size_per_layer_input"),
    ],
)
def test_a_setting_that_llama_cpp_would_get_wrong_is_refused(name, change, key, tmp_path):
    tiny_family(tmp_path / "m", name)
    rewrite(tmp_path / "m", change)
    with pytest.raises(SafetensorError, match=key):
        keys_of(tmp_path / "m")
    assert not (tmp_path / "m.gguf").exists()


def test_unused_keys_and_values_of_layers_that_share_theirs_are_carried(tmp_path):
    expected = outputs_of(tiny_family(tmp_path / "m", "gemma4"))
    layer = "model.language_model.layers.3.self_attn"
    unused = {"k_proj": (128, 64), "v_proj": (128, 64), "k_norm": (64,)}
    unused = {f"{layer}.{name}.weight": torch.randn(shape) for name, shape in unused.items()}
    change_weights(tmp_path / "m", lambda weights: weights.update(unused))
    keys_of(tmp_path / "m")
    stored = {each.name: each.data for each in gguf.GGUFReader(tmp_path / "m.gguf").tensors}
    assert np.array_equal(stored["blk.3.attn_v.weight"], unused[f"{layer}.v_proj.weight"])

    tensorkeep.convert(tmp_path / "m.gguf", tmp_path / "back", layout="transformers")
    assert distance(outputs_of(load_whole(tmp_path / "back")), expected) < 1e-4
    tensorkeep.convert(tmp_path / "m", tmp_path / "fp8", quantize="fp8")
    assert distance(outputs_of(load_whole(tmp_path / "fp8")), expected) < 0.35


def test_ranks_share_the_kv_heads_only_of_layers_that_have_too_few(tmp_path):
    whole = tiny_family(tmp_path, "gemma4_text-experts").state_dict()
    share = load_rank(tmp_path, rank=3, world_size=4)
    sliding, full = (f"model.layers.{layer}.self_attn.k_proj.weight" for layer in (2, 3))
    assert torch.equal(share[sliding], whole[sliding][96:])
    assert torch.equal(share[full], whole[full][64:])
