"""Configs as they were published, settings that llama.cpp lacks, and the ways to store experts."""

import json

import gguf
import numpy as np
import pytest
import torch

import tensorkeep.torch
from family_support import tiny_family
from quantized_support import change_weights, edit_json
from support import run_cli
from tensorkeep import SafetensorError


def keys_of(folder, **options):
    path = folder.with_suffix(".gguf")
    report = tensorkeep.convert(folder, path, force=True, durable=False, **options)
    fields = gguf.GGUFReader(path).fields
    return {key.partition(".")[2]: each.contents() for key, each in fields.items()}, report.skipped


def rewrite(folder, change):
    edit_json(folder / "config.json", lambda config: config.update(change))


def as_in_transformers_4(config):
    rope = config.pop("rope_parameters")
    rope = rope.get("full_attention", rope)
    config["rope_theta"] = rope.pop("rope_theta")
    if "partial_rotary_factor" in rope:
        config["partial_rotary_factor"] = rope.pop("partial_rotary_factor")
    rope["type"] = rope.pop("rope_type")
    config["rope_scaling"] = None if rope["type"] == "default" else rope
    config["torch_dtype"] = config.pop("dtype")
    if config["model_type"] == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")


DEEPSEEK = {
    "auto_map": {"AutoConfig": "configuration_deepseek.DeepseekV3Config"},
    "aux_loss_alpha": 0.001,
    "ep_size": 1,
    "moe_layer_freq": 1,
    "seq_aux": True,
}


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("llama3", {"is_llama_config": True, "rope_interleaved": False}),
        ("smollm3", {"max_window_layers": 28, "pretraining_tp": 2}),
        ("olmo3", {}),
        ("ministral3", {}),
        ("phi4-mini", {"full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False}),
        ("qwen2-yarn", {"sliding_window": 32, "use_mrope": False}),
        ("qwen3_moe", {"max_window_layers": 48}),
        ("mixtral", {}),
        ("glm4_moe", {"num_nextn_predict_layers": 1}),
        ("deepseek_v2-lite", DEEPSEEK | {"scoring_func": "softmax", "n_group": 1, "topk_group": 1}),
        ("deepseek_v3", DEEPSEEK | {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_of_transformers_4_gives_the_same_file(name, published, tmp_path):
    tiny_family(tmp_path / "m", name)
    newer, remarks = keys_of(tmp_path / "m")
    edit_json(tmp_path / "m/config.json", as_in_transformers_4)
    rewrite(tmp_path / "m", published)
    older, older_remarks = keys_of(tmp_path / "m")
    assert older == newer
    assert len(older_remarks) == len(remarks), older_remarks


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama", {"num_hidden_layers": 10**9}, "at most 4,096"),
        ("llama", {"rms_norm_eps": "small"}, "'rms_norm_eps' must be a finite number"),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 0}}, "more than 0"),
        ("qwen2", {"rope_parameters": {"rope_type": "yarn", "beta_fast": 8}}, "beta_fast is 8"),
        ("smollm3", {"no_rope_layers": [1, 0, 1, 0]}, "no_rope_layers.*every fourth"),
        ("qwen2_moe", {"norm_topk_prob": True}, "norm_topk_prob is true"),
        ("qwen3_moe", {"norm_topk_prob": False}, "norm_topk_prob is false"),
        ("qwen3_moe", {"mlp_only_layers": [1]}, r"mlp_only_layers is \[1\]"),
        ("qwen3_moe", {"num_experts": 5}, "num_experts and num_local_experts differ"),
        ("qwen3_moe", {"num_local_experts": 10**9}, "experts in a layer"),
        ("deepseek_v3", {"rope_interleave": None}, "rope_interleave is null"),
        ("deepseek_v3", {"rope_interleave": False}, "rope_interleave is false"),
        ("deepseek_v3", {"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "mscale"),
        ("olmo3", {"layer_types": ["full_attention"] + 3 * ["sliding_attention"]}, "regular"),
    ],
)
def test_a_setting_that_llama_cpp_would_not_compute_is_refused(name, change, message, tmp_path):
    tiny_family(tmp_path / "m", name)
    rewrite(tmp_path / "m", change)
    with pytest.raises(SafetensorError, match=f"config.json.*{message}|{message}"):
        keys_of(tmp_path / "m")
    assert not (tmp_path / "m.gguf").exists()


@pytest.mark.parametrize("spelling", ["su", "yarn"])
def test_the_first_names_of_longrope_give_the_same_file(spelling, tmp_path):
    tiny_family(tmp_path / "m", "phi4-mini")
    expected = keys_of(tmp_path / "m")[0]
    edit_json(tmp_path / "m/config.json", as_in_transformers_4)
    edit_json(tmp_path / "m/config.json", lambda own: own["rope_scaling"].update(type=spelling))
    assert keys_of(tmp_path / "m")[0] == expected


def test_a_head_that_only_the_text_config_ties_is_not_missed(tmp_path):
    tiny_family(tmp_path / "m", "qwen2_5_vl-tied-yarn")
    expected = keys_of(tmp_path / "m")[0]
    rewrite(tmp_path / "m", {"tie_word_embeddings": False})
    edit_json(
        tmp_path / "m/config.json", lambda own: own["text_config"].update(tie_word_embeddings=True)
    )
    assert keys_of(tmp_path / "m")[0] == expected


def test_many_scales_that_are_left_out_hide_no_other_remark(tmp_path):
    tiny_family(tmp_path / "m", "llama")
    scales = {f"model.layers.{at}.self_attn.k_scale": torch.ones(()) for at in range(30)}
    change_weights(tmp_path / "m", lambda weights: weights.update(scales))
    rewrite(tmp_path / "m", {"twist": 2})
    printed = run_cli("convert", tmp_path / "m", tmp_path / "m.gguf").stdout
    assert "twist" in printed
    assert "and 11 more" in printed


def test_a_split_model_is_exported_with_no_remark(tmp_path):
    tiny_family(tmp_path / "m", "mixtral")
    run_cli("split", tmp_path / "m", tmp_path / "ranks", "--tp", "2")
    assert not keys_of(tmp_path / "ranks")[1]


def test_a_new_key_among_the_rope_settings_is_reported(tmp_path):
    tiny_family(tmp_path / "m", "llama")
    rewrite(tmp_path / "m", {"rope_parameters": {"rope_theta": 10.0, "twist": 2}})
    assert list(keys_of(tmp_path / "m")[1]) == ["rope_parameters.twist"]


def test_fused_and_single_experts_give_one_file(tmp_path):
    for name in ("mixtral", "mixtral-fused"):
        tiny_family(tmp_path / name / "m", name)
        keys_of(tmp_path / name / "m", quantize="Q8_0")
    files = [(tmp_path / name / "m.gguf").read_bytes() for name in ("mixtral", "mixtral-fused")]
    assert files[0] == files[1]


def test_a_missing_or_broken_expert_is_named(tmp_path):
    name = "model.layers.1.mlp.experts.2.up_proj.weight"
    tiny_family(tmp_path / "m", "qwen3_moe")
    change_weights(tmp_path / "m", lambda weights: weights[name][3].fill_(np.nan))
    with pytest.raises(SafetensorError, match=f"{name}.*NaN"):
        keys_of(tmp_path / "m", quantize="Q8_0")
    change_weights(tmp_path / "m", lambda weights: weights.pop(name))
    with pytest.raises(SafetensorError, match=f"{name}.*missing"):
        keys_of(tmp_path / "m")


def test_a_layer_that_predicts_further_is_reported_once(tmp_path):
    tiny_family(tmp_path / "m", "deepseek_v3")
    further = {f"model.layers.4.{name}.weight": torch.ones(64) for name in ("enorm", "hnorm")}
    change_weights(tmp_path / "m", lambda weights: weights.update(further))
    keys, skipped = keys_of(tmp_path / "m")
    assert keys["block_count"] == 4
    assert list(skipped) == ["model.layers.4.*"]


def test_an_adapter_and_other_files_beside_the_model_are_reported(tmp_path):
    tiny_family(tmp_path / "m", "llama")
    for name in ("README.md", ".gitattributes", "modeling_mine.py"):
        (tmp_path / "m" / name).write_text("")
    assert keys_of(tmp_path / "m")[1] == {"(other files)": "GGUF has no place for modeling_mine.py"}
    (tmp_path / "m/adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    with pytest.warns(UserWarning, match="adapter beside the model is not applied"):
        keys_of(tmp_path / "m")


def test_the_plans_of_the_first_release_keep_their_patterns():
    plan = tensorkeep.plan_for({"model_type": "qwen2_moe", "num_attention_heads": 8})
    assert plan["*.q_proj.*"] == {"dim": 0, "heads": 8}
    assert plan["*.[kv]_proj.*"] == {"dim": 0, "kv_heads": 8}
    assert plan["*.o_proj.weight"] == {"dim": 1, "heads": 8}
    assert plan.keys() >= {"*layers.{}.*", "*.experts.{}.*", "*.up_proj.*", "*embed_tokens.weight"}
    plan = tensorkeep.plan_for({"model_type": "gpt2", "n_head": 2})
    assert plan["*.attn.c_attn.*"] == {"dim": -1, "sections": 3, "heads": 2}
    assert plan.keys() >= {"*h.{}.*", "*.mlp.c_fc.*", "*.mlp.c_proj.weight", "*wpe.weight"}


def test_a_rank_gets_its_heads_of_each_fused_projection(tmp_path):
    model = tiny_family(tmp_path, "phi3")
    share = tensorkeep.torch.load_rank(tmp_path, rank=1, world_size=2)
    layer = model.model.layers[0]
    for name, whole, sizes in [
        ("self_attn.qkv_proj", layer.self_attn.qkv_proj.weight, [64, 32, 32]),
        ("mlp.gate_up_proj", layer.mlp.gate_up_proj.weight, [128, 128]),
    ]:
        expected = torch.cat([part.chunk(2)[1] for part in whole.split(sizes)])
        assert torch.equal(share[f"model.layers.0.{name}.weight"], expected)
