"""Small seeded inputs, with the values on which CPUs and C libraries tend to disagree."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from gguf_mix_support import importance_for, in_layers, write_importance
from quantized_support import train_bpe

# A row is a whole block of the K and IQ types.
WIDTH, WORDS = 256, 640
LINEAR = {
    "self_attn.q_proj": ("attn_q", (WIDTH, WIDTH)),
    "self_attn.k_proj": ("attn_k", (128, WIDTH)),
    "self_attn.v_proj": ("attn_v", (128, WIDTH)),
    "self_attn.o_proj": ("attn_output", (WIDTH, WIDTH)),
    "mlp.gate_proj": ("ffn_gate", (WIDTH, WIDTH)),
    "mlp.up_proj": ("ffn_up", (WIDTH, WIDTH)),
    "mlp.down_proj": ("ffn_down", (WIDTH, WIDTH)),
}
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,
    "vocab_size": WORDS,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def awkward_matrix(random, shape):
    values = random.normal(0, 0.02, shape).astype(np.float32)
    values[0] *= 0  # zeros of both signs, as pruning leaves them
    values[1] = np.where(values[1] > 0, values[1], values[1] * 0)
    values[2] = np.round(values[2] * 200) / 64  # ties
    values[3] *= 1e-37  # subnormals
    values[4] *= 1e-4  # scales that are subnormal in F16
    values[5, ::37] *= 50
    return values


def write_llama(folder, seed):
    random = np.random.default_rng(seed)
    shapes = {f"model.layers.0.{name}": shape for name, (_, shape) in LINEAR.items()}
    shapes["model.embed_tokens"] = (WORDS, WIDTH)
    tensors = {name: awkward_matrix(random, shape) for name, shape in shapes.items()}
    for norm in ("layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"):
        tensors[f"model.{norm}"] = random.normal(1, 0.1, WIDTH)
    train_bpe(folder)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    save_file(
        {f"{name}.weight": each.astype(ml_dtypes.bfloat16) for name, each in tensors.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )


def write_llama_importance(path):
    write_importance(path, importance_for(in_layers([0], **dict(LINEAR.values()))))


def write_lora(folder, is_dora):
    random = np.random.default_rng(3)
    tensors = {}
    for name, (_, (rows, columns)) in LINEAR.items():
        module = f"base_model.model.model.layers.0.{name}"
        tensors[f"{module}.lora_A.weight"] = random.normal(0, 0.05, (5, columns))
        tensors[f"{module}.lora_B.weight"] = random.normal(0, 0.05, (rows, 5))
        if is_dora:
            tensors[f"{module}.lora_magnitude_vector"] = random.normal(1, 0.1, rows)
    config = {"peft_type": "LORA", "r": 5, "lora_alpha": 7, "use_rslora": True, "use_dora": is_dora}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(config))
    floats = {name: each.astype(np.float32) for name, each in tensors.items()}
    save_file(floats, folder / "adapter_model.safetensors")


def write_bit_patterns(path):
    """Every code of the narrow floats, and random bits of the wide ones, so with every NaN."""
    random = np.random.default_rng(4)
    tensors = {
        "f16": np.arange(1 << 16, dtype=np.uint16).view(np.float16),
        "bf16": np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16),
        "f32": np.frombuffer(random.bytes(400_004), np.float32),
        "f64": np.frombuffer(random.bytes(400_008), np.float64),
        "near_one": random.normal(0, 3, 50_001),
    }
    save_file(tensors, path)


def write_vectors(path, seed):
    """Many short vectors in F64, where the last bit of slerp's angles and sines shows."""
    random = np.random.default_rng(seed)
    save_file({f"v{at}": random.normal(0, 1, 3) for at in range(2000)}, path)
