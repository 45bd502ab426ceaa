"""Published configs, refusals and rank shares of Qwen3-Next, Qwen3.5, Llama 4 and gpt-oss."""

import copy
import json

import gguf
import numpy as np
import pytest
import torch

import tensorkeep
from family_support import distance, load_whole, outputs_of, tiny_family
from gguf_mix_support import finish, keys_in
from model_support import config_of
from quantized_support import change_weights, edit_json
from tensorkeep import SafetensorError
from tensorkeep.torch import load_rank

SIZES = """architectures model_type vocab_size hidden_size intermediate_size intermediate_size_mlp
    num_hidden_layers num_attention_heads num_key_value_heads head_dim num_experts
    num_local_experts num_experts_per_tok moe_intermediate_size shared_expert_intermediate_size
    linear_num_key_heads linear_num_value_heads linear_key_head_dim linear_value_head_dim"""
USUAL = {
    "attention_dropout": 0.0,
    "hidden_act": "silu",
    "initializer_range": 0.02,
    "use_cache": True,
    "torch_dtype": "bfloat16",
}
ROUTED = {"output_router_logits": False, "router_aux_loss_coef": 0.001}
QWEN = {
    "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 262144,
    "mlp_only_layers": [],
    "rms_norm_eps": 1e-6,
}
QWEN3_NEXT = {
    "decoder_sparse_step": 1,
    "norm_topk_prob": True,
    "partial_rotary_factor": 0.25,
    "rope_scaling": None,
    "rope_theta": 10000000,
    "use_sliding_window": False,
}
QWEN3_5 = {
    "attention_bias": False,
    "attn_output_gate": True,
    "output_gate_type": "swish",
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "mamba_ssm_dtype": "float32",
    "mtp_num_hidden_layers": 1,
    "mtp_use_dedicated_embeddings": False,
    "rope_parameters": {
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
    },
}
SCOUT = {
    "_attn_implementation_autoset": True,
    "attention_bias": False,
    "attention_chunk_size": 8192,
    "attn_temperature_tuning": 4,
    "for_llm_compressor": False,
    "interleave_moe_layer_step": 1,
    "max_position_embeddings": 10485760,
    "no_rope_layers": [],
    "rms_norm_eps": 1e-5,
    "rope_scaling": {
        "factor": 16.0,
        "high_freq_factor": 1.0,
        "low_freq_factor": 1.0,
        "original_max_position_embeddings": 8192,
        "rope_type": "llama3",
    },
    "rope_theta": 500000.0,
    "router_jitter_noise": 0.0,
    "use_qk_norm": True,
}
GPT_OSS = {
    "attention_bias": True,
    "experts_per_token": 2,
    "initial_context_length": 4096,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_scaling": {
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "factor": 32.0,
        "original_max_position_embeddings": 4096,
        "rope_type": "yarn",
        "truncate": False,
    },
    "rope_theta": 150000,
    "sliding_window": 128,
    "swiglu_limit": 7.0,
}
QWEN_KEYS = {"rope.freq_base": 1e7, "rope.dimension_count": 8, "full_attention_interval": 4}
SECTIONS = {"rope.dimension_sections": [11, 11, 10, 0]}


def export(folder, **options):
    return tensorkeep.convert(folder, folder.with_suffix(".gguf"), durable=False, **options)


def back(path):
    return tensorkeep.convert(path, path.parent / "back", layout="transformers", durable=False)


@pytest.mark.parametrize(
    ("name", "settings", "remarks", "expected"),
    [
        ("qwen3_next", QWEN | ROUTED | QWEN3_NEXT, ["mtp.*"], QWEN_KEYS),
        ("qwen3_5_text", QWEN | QWEN3_5, ["mtp.*"], QWEN_KEYS | SECTIONS),
        ("qwen3_5_moe_text", QWEN | ROUTED | QWEN3_5, ["mtp.*"], QWEN_KEYS | SECTIONS),
        (
            "llama4_text",
            ROUTED | SCOUT,
            [],
            {"feed_forward_length": 192, "expert_feed_forward_length": 128},
        ),
        (
            "gpt_oss",
            ROUTED | GPT_OSS,
            ["rope_scaling.truncate"],
            {"rope.freq_base": 150000, "rope.scaling.factor": 32, "attention.sliding_window": 128},
        ),
    ],
)
def test_a_published_config_exports_and_comes_back(name, settings, remarks, expected, tmp_path):
    folder = tmp_path / "m"
    tiny_family(folder, name)
    sizes = {key: value for key, value in config_of(folder).items() if key in SIZES.split()}
    (folder / "config.json").write_text(json.dumps(sizes | USUAL | settings))
    if "mtp.*" in remarks:
        further = ("mtp.fc.weight", "mtp.layers.0.self_attn.q_proj.weight")
        change_weights(folder, lambda all: all.update({key: torch.ones(8, 8) for key in further}))
    assert list(export(folder).skipped) == remarks
    keys = {key.partition(".")[2]: value for key, value in keys_in(tmp_path / "m.gguf").items()}
    assert {key: keys[key] for key in expected} == expected

    assert not back(tmp_path / "m.gguf").skipped
    # Transformers 5 takes only true for it.
    edit_json(folder / "config.json", lambda config: config.pop("attn_temperature_tuning", None))
    change_weights(folder, lambda all: [all.pop(key) for key in list(all) if "mtp." in key])
    outputs = [outputs_of(load_whole(tmp_path / each, dtype="float32")) for each in ("back", "m")]
    assert distance(*outputs) < 1e-4


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    known = {}

    def make(name):
        if name not in known:
            known[name] = tmp_path_factory.mktemp(name) / "m"
            tiny_family(known[name], name)
        return known[name]

    return make


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("qwen3_next", {"linear_value_head_dim": 16}),
        ("qwen3_next", {"linear_num_value_heads": 5}),
        ("qwen3_next", {"norm_topk_prob": False}),
        ("qwen3_next", {"layer_types": ["full_attention"] + ["linear_attention"] * 3}),
        ("qwen3_5_text", {"attention_bias": True}),
        ("qwen3_5_text", {"attn_output_gate": False}),
        ("qwen3_5_text", {"rope_parameters": {"mrope_section": [1, 1, 2]}}),
        ("qwen3_5_text", {"rope_parameters": {"mrope_interleaved": False}}),
        ("llama4_text", {"attention_chunk_size": 4096}),
        ("llama4_text", {"attention_chunk_size": None}),
        ("llama4_text", {"attn_temperature_tuning": False}),
        ("llama4_text", {"use_qk_norm": False}),
        ("llama4_text", {"no_rope_layers": [1, 1, 1, 1]}),
        ("llama4_text", {"layer_types": ["full_attention"] * 4}),
        ("llama4_text", {"moe_layers": [0, 1]}),
        ("gpt_oss", {"swiglu_limit": 10.0}),
        ("gpt_oss", {"attention_bias": False}),
        ("gpt_oss", {"layer_types": ["full_attention", "sliding_attention"] * 2}),
    ],
)
def test_what_llama_cpp_would_compute_differently_is_refused(name, change, folder_of):
    path = folder_of(name) / "config.json"
    original = path.read_text()
    edit_json(path, lambda config: config.update(change))
    try:
        with pytest.raises(SafetensorError, match=next(iter(change))):
            export(path.parent)
    finally:
        path.write_text(original)


def rewritten(path, keys, change):
    """A copy of a GGUF file with other keys and tensors, and no tokenizer."""
    own = keys_in(path)
    architecture = own["general.architecture"]
    writer = gguf.GGUFWriter(path.with_stem("other"), architecture)
    for key, value in (own | {f"{architecture}.{key}": keys[key] for key in keys}).items():
        if key.startswith(architecture):
            kind = {int: "uint32", float: "float32", str: "string", list: "array"}[type(value)]
            getattr(writer, f"add_{kind}")(key, value)
    tensors = {each.name: each.data for each in gguf.GGUFReader(path).tensors}
    change(tensors)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    finish(writer)
    return path.with_stem("other")


def test_joined_matrices_and_a_further_layer_of_llama_cpps_converter_come_back(tmp_path):
    def change(tensors):
        for layer in range(3):
            for both, parts in [
                ("attn_qkv_gate", ("attn_qkv", "attn_gate")),
                ("ssm_beta_alpha", ("ssm_beta", "ssm_alpha")),
            ]:
                halves = [tensors.pop(f"blk.{layer}.{part}.weight") for part in parts]
                tensors[f"blk.{layer}.{both}.weight"] = np.concatenate(halves)
        tensors["blk.4.nextn.enorm.weight"] = np.ones(64, np.float32)

    model = tiny_family(tmp_path / "m", "qwen3_5_text")
    export(tmp_path / "m")
    keys = {
        "block_count": 5,
        "nextn_predict_layers": 1,
        "attention.recurrent_layers": [True, True, True, False, False],
    }
    assert "blk.4.*" in back(rewritten(tmp_path / "m.gguf", keys, change)).skipped
    assert distance(outputs_of(load_whole(tmp_path / "back")), outputs_of(model)) < 1e-4


def test_the_first_files_of_qwen3_next_come_back(tmp_path):
    def change(tensors):
        for layer in range(3):
            del tensors[f"blk.{layer}.attn_qkv.weight"], tensors[f"blk.{layer}.attn_gate.weight"]
            whole = model.model.layers[layer].linear_attn.in_proj_qkvz.weight
            tensors[f"blk.{layer}.ssm_in.weight"] = whole.detach().numpy()

    model = tiny_family(tmp_path / "m", "qwen3_next")
    export(tmp_path / "m")
    back(rewritten(tmp_path / "m.gguf", {}, change))
    assert distance(outputs_of(load_whole(tmp_path / "back")), outputs_of(model)) < 1e-4


@pytest.mark.parametrize("name", ["qwen3_next", "qwen3_5_text"])
def test_the_ranks_shares_of_a_delta_net_add_up_to_its_output(name, tmp_path):
    model = tiny_family(tmp_path, name)
    whole = model.model.layers[1].linear_attn
    config = copy.deepcopy(model.config)
    config.linear_num_key_heads //= 2
    config.linear_num_value_heads //= 2
    inputs, total = torch.randn(1, 12, 64), 0
    for rank in range(2):
        share = load_rank(tmp_path, rank=rank, world_size=2)
        start = "layers.1.linear_attn."
        half = type(whole)(config, 1)
        half.load_state_dict({key.split(start)[1]: share[key] for key in share if start in key})
        total += half(inputs).detach()
    assert distance(total, whole(inputs).detach()) < 1e-5
