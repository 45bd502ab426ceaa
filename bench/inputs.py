"""The files that the benchmark reads. The peers write them, with seeded values."""

import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

Make = Callable[[Path], None]
_LAYERS, _HIDDEN, _INNER, _KEY_VALUE, _HEAD, _VOCABULARY = 20, 2048, 5632, 256, 64, 32000


def kept_as(name: str) -> Callable[[Make], Callable[[Path], Path]]:
    """Turn a function that writes a file into one that finds or makes it in a folder."""

    def decorate(make: Make) -> Callable[[Path], Path]:
        @functools.wraps(make)
        def find_or_make(folder: Path) -> Path:
            path = folder / name
            if not path.exists():
                unfinished = folder / f"unfinished-{name}"
                make(unfinished)
                unfinished.rename(path)
            return path

        return find_or_make

    return decorate


def llama_shapes(layers: int = _LAYERS) -> dict[str, tuple[int, ...]]:
    """Twenty layers make 2.02 GB of bf16."""
    hidden, inner, key_value, vocabulary = _HIDDEN, _INNER, _KEY_VALUE, _VOCABULARY
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (key_value, hidden),
        "self_attn.v_proj": (key_value, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    return {
        "model.embed_tokens.weight": (vocabulary, hidden),
        **{
            f"model.layers.{index}.{name}.weight": shape
            for index in range(layers)
            for name, shape in layer.items()
        },
        "model.norm.weight": (hidden,),
        "lm_head.weight": (vocabulary, hidden),
    }


def random_weights(shapes: dict[str, tuple[int, ...]], seed: int = 0) -> dict[str, Any]:
    import torch

    torch.manual_seed(seed)
    return {name: (torch.randn(shape) * 0.02).bfloat16() for name, shape in shapes.items()}


@kept_as("llama.safetensors")
def llama(path: Path) -> None:
    from safetensors.torch import save_file

    save_file(random_weights(llama_shapes()), path)


def _write_llama_config(folder: Path, layers: int) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "hidden_size": _HIDDEN,
        "intermediate_size": _INNER,
        "num_attention_heads": _HIDDEN // _HEAD,
        "num_key_value_heads": _KEY_VALUE // _HEAD,
        "num_hidden_layers": layers,
        "vocab_size": _VOCABULARY,
        "tie_word_embeddings": False,
    }
    (folder / "config.json").write_text(json.dumps(config))


@kept_as("llama")
def llama_folder(path: Path) -> None:
    path.mkdir(exist_ok=True)
    _write_llama_config(path, _LAYERS)
    weights = path / "model.safetensors"
    weights.unlink(missing_ok=True)
    weights.hardlink_to(llama(path.parent))


@kept_as("llama-shards")
def llama_shards(path: Path) -> None:
    """88 layers make 8.01 GB."""
    from safetensors.torch import save_file

    layers, count = 88, 4
    path.mkdir(exist_ok=True)
    _write_llama_config(path, layers)
    shapes = list(llama_shapes(layers).items())
    step, size = -(-len(shapes) // count), 0
    places: dict[str, str] = {}
    for index in range(count):
        name = f"model-{index + 1:05}-of-{count:05}.safetensors"
        tensors = random_weights(dict(shapes[index * step :][:step]), seed=index)
        save_file(tensors, path / name, {"format": "pt"})
        places |= dict.fromkeys(tensors, name)
        size += sum(tensor.nbytes for tensor in tensors.values())
    contents = {"metadata": {"total_size": size}, "weight_map": places}
    (path / "model.safetensors.index.json").write_text(json.dumps(contents))


def shards(model: Path) -> list[Path]:
    return sorted(model.glob("*.safetensors")) if model.is_dir() else [model]


@kept_as("experts.safetensors")
def experts(path: Path) -> None:
    from safetensors.torch import save_file

    names = [
        f"model.layers.{layer}.mlp.experts.{expert}.{part}_proj.weight"
        for layer in range(60)
        for expert in range(512)
        for part in ("gate", "up", "down")
    ]
    save_file(random_weights(dict.fromkeys(names, (16, 16))), path)


@kept_as("gpt2.safetensors")
def gpt2(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("openai-community/gpt2", "model.safetensors"), path)


def _pickled(source: Callable[[Path], Path], path: Path) -> None:
    import torch
    from safetensors.torch import load_file

    torch.save(load_file(source(path.parent)), path)


llama_pickle = kept_as("llama.bin")(functools.partial(_pickled, llama))
gpt2_pickle = kept_as("gpt2.bin")(functools.partial(_pickled, gpt2))
