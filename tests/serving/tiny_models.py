"""Tiny checkpoints, written with the reference `safetensors`."""

import json

import torch
from safetensors.torch import save_file

LAYERS, HIDDEN, INNER, HEADS, VOCABULARY, EXPERTS = 2, 128, 512, 4, 256, 4
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 64,
    "tie_word_embeddings": False,
}
MOE_CONFIG = CONFIG | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "moe_intermediate_size": INNER,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 2,
}
MISTRAL_PARAMS = {
    "dim": HIDDEN,
    "hidden_dim": INNER,
    "n_layers": LAYERS,
    "n_heads": HEADS,
    "n_kv_heads": HEADS,
    "head_dim": HIDDEN // HEADS,
    "vocab_size": VOCABULARY,
    "norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "max_position_embeddings": 64,
}
_MISTRAL_NAMES = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{each}_proj": f"attention.w{each}" for each in "qkvo"},
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
}


def weights(moe=False):
    mlp = {"gate_proj": (INNER, HIDDEN), "up_proj": (INNER, HIDDEN), "down_proj": (HIDDEN, INNER)}
    layer = {"input_layernorm": (HIDDEN,), "post_attention_layernorm": (HIDDEN,)}
    layer |= {f"self_attn.{each}_proj": (HIDDEN, HIDDEN) for each in "qkvo"}
    if moe:
        layer |= {f"self_attn.{each}_norm": (HIDDEN // HEADS,) for each in "qk"}
        layer["mlp.gate"] = (EXPERTS, HIDDEN)
        mlp = {f"experts.{at}.{name}": mlp[name] for at in range(EXPERTS) for name in mlp}
    layer |= {f"mlp.{name}": shape for name, shape in mlp.items()}
    shapes = dict.fromkeys(["model.embed_tokens", "lm_head"], (VOCABULARY, HIDDEN))
    shapes["model.norm"] = (HIDDEN,)
    shapes |= {f"model.layers.{at}.{name}": layer[name] for at in range(LAYERS) for name in layer}
    random = torch.Generator().manual_seed(0)
    return {
        f"{name}.weight": torch.randn(shape, generator=random).bfloat16()
        for name, shape in shapes.items()
    }


def _new_folder(folder, config, name="config.json"):
    folder.mkdir()
    (folder / name).write_text(json.dumps(config))
    return folder


def write_sharded(folder, config, tensors):
    """Three shards, and a stale file that only the index keeps out."""
    _new_folder(folder, config)
    files = {
        name: f"model-0000{1 + at * 3 // len(tensors)}-of-00003.safetensors"
        for at, name in enumerate(tensors)
    }
    for file in set(files.values()):
        shard = {name: tensors[name] for name in tensors if files[name] == file}
        save_file(shard, folder / file, {"format": "pt"})
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    save_file({"model.norm.weight": torch.zeros(HIDDEN)}, folder / "stale.safetensors")


def _mistral_name(name):
    for old, new in _MISTRAL_NAMES.items():
        name = name.replace(old, new)
    return name


def _as_fp8(tensors):
    """Give each projection FP8 codes and one scale."""
    result = dict(tensors)
    for at, name in enumerate(name for name in tensors if "_proj" in name):
        result[name] = tensors[name].to(torch.float8_e4m3fn)
        result[f"{name}_scale"] = torch.tensor(1 + at / 16)
    return result


def write_all(root):
    dense = weights()
    write_sharded(root / "dense", CONFIG, dense)
    write_sharded(root / "moe", MOE_CONFIG, weights(moe=True))
    # Its config says that the head is tied, and its files say otherwise.
    write_sharded(root / "untied", CONFIG | {"tie_word_embeddings": True}, dense)
    fp8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "ignored_layers": ["lm_head"]}
    write_sharded(root / "fp8", CONFIG | {"quantization_config": fp8}, _as_fp8(dense))
    # Only Mistral's rule for choosing files keeps the stale one out.
    consolidated = _new_folder(root / "consolidated", CONFIG)
    save_file(dense, consolidated / "consolidated.safetensors")
    save_file({"model.norm.weight": torch.zeros(HIDDEN)}, consolidated / "stale.safetensors")
    (root / "secondary").mkdir()
    save_file({"norm.weight": torch.ones(HIDDEN)}, root / "secondary" / "model.safetensors")
    torch.save(dense, _new_folder(root / "pickle", CONFIG) / "pytorch_model.bin")
    save_file(
        {_mistral_name(name): tensor for name, tensor in dense.items()},
        _new_folder(root / "mistral", MISTRAL_PARAMS, "params.json") / "consolidated.safetensors",
    )
