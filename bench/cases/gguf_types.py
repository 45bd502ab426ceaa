"""GGUF's smaller types, and a mixture of experts, beside `llama-quantize`.

One run of `llama-quantize` takes up to minutes, so these rows have few rounds.
"""

import json
import pydoc_data.topics
import re
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import inputs
from case import CLI, Case, Digest
from cases.quantization import LLAMA_CPP, THREADS, gpt2_folder, gpt2_gguf, rms_error
from meter import Meter

# The importance matrix is made from one half of the text, and the divergence is of the other.
CONTEXT, MATRIX_CHUNKS, JUDGED_CHUNKS = "256", "16", "12"
LAYERS, EXPERTS, HIDDEN, INNER, HEAD, HEADS, KEY_HEADS, VOCABULARY = (
    5,
    32,
    2048,
    768,
    128,
    32,
    4,
    50304,
)


def _llama(program: str, *arguments: str | Path) -> str:
    command = [LLAMA_CPP / program, *arguments, "-c", CONTEXT, "-b", CONTEXT, "-t", THREADS]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace")


def _write_half(path: Path, half: int) -> Path:
    topics = list(dict.fromkeys(pydoc_data.topics.topics.values()))[half::2]
    path.write_text(" ".join(word for topic in topics for word in topic.split()[:200]))
    return path


@inputs.kept_as("gpt2-imatrix.gguf")
def gpt2_importance(path: Path) -> None:
    text = _write_half(path.with_name("gpt2-calibration.txt"), 0)
    model = gpt2_gguf(path.parent)
    _llama(
        "llama-imatrix", "-m", model, "-f", text, "--chunks", MATRIX_CHUNKS, "--no-ppl", "-o", path
    )


@inputs.kept_as("gpt2-logits.bin")
def gpt2_logits(path: Path) -> None:
    text = _write_half(path.with_name("gpt2-held-out.txt"), 1)
    model = gpt2_gguf(path.parent)
    _llama(
        "llama-perplexity",
        "-m",
        model,
        "-f",
        text,
        "--chunks",
        JUDGED_CHUNKS,
        "--kl-divergence-base",
        path,
    )


def gpt2_with_importance(folder: Path) -> Path:
    gpt2_importance(folder)
    gpt2_logits(folder)
    return gpt2_gguf(folder)


def _divergence(source: Path, output: Path) -> str:
    base = gpt2_logits(source.parent)
    printed = _llama(
        "llama-perplexity", "-m", output, "--kl-divergence-base", base, "--kl-divergence"
    )
    mean, error = re.findall(r"Mean +KLD: +([0-9.]+) ± +([0-9.]+)", printed)[0]
    return f"KL divergence {float(mean):.4f} ± {float(error):.4f}"


def _layer_shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {
        "input_layernorm": (HIDDEN,),
        "post_attention_layernorm": (HIDDEN,),
        "self_attn.q_norm": (HEAD,),
        "self_attn.k_norm": (HEAD,),
        "self_attn.q_proj": (HEADS * HEAD, HIDDEN),
        "self_attn.k_proj": (KEY_HEADS * HEAD, HIDDEN),
        "self_attn.v_proj": (KEY_HEADS * HEAD, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HEADS * HEAD),
        "mlp.gate": (EXPERTS, HIDDEN),
    }
    for expert in range(EXPERTS):
        shapes[f"mlp.experts.{expert}.gate_proj"] = (INNER, HIDDEN)
        shapes[f"mlp.experts.{expert}.up_proj"] = (INNER, HIDDEN)
        shapes[f"mlp.experts.{expert}.down_proj"] = (HIDDEN, INNER)
    return shapes


@inputs.kept_as("qwen3-moe")
def moe_folder(path: Path) -> None:
    """Qwen3-30B-A3B's layers, with fewer experts and GPT-2's tokenizer: 2.1 GB."""
    from safetensors.torch import save_file

    path.mkdir(exist_ok=True)
    shutil.copyfile(gpt2_folder() / "tokenizer.json", path / "tokenizer.json")
    config = {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "dtype": "bfloat16",
        "hidden_act": "silu",
        "hidden_size": HIDDEN,
        "intermediate_size": 8 * INNER,
        "moe_intermediate_size": INNER,
        "num_experts": EXPERTS,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "head_dim": HEAD,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KEY_HEADS,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": False,
    }
    (path / "config.json").write_text(json.dumps(config))
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (VOCABULARY, HIDDEN),
        "model.norm.weight": (HIDDEN,),
        "lm_head.weight": (VOCABULARY, HIDDEN),
    }
    for layer in range(LAYERS):
        shapes |= {
            f"model.layers.{layer}.{name}.weight": each for name, each in _layer_shapes().items()
        }
    save_file(inputs.random_weights(shapes), path / "model.safetensors", {"format": "pt"})


@inputs.kept_as("qwen3-moe-bf16.gguf")
def moe_gguf(path: Path) -> None:
    subprocess.check_output([CLI, "convert", moe_folder(path.parent), path, "--force"])


def moe_with_floats(folder: Path) -> Path:
    moe_gguf(folder)
    return moe_folder(folder)


def _first_layers_error(source: Path, output: Path) -> str:
    return rms_error(moe_gguf(source.parent), output, "blk.0.") + " in the first layer"


def _quantize(
    kind: str, is_weighted: bool, is_ours: bool, judge: Callable[[Path, Path], str], meter: Meter
) -> Digest:
    output = meter.output.with_suffix(".gguf")
    options: list[str | Path] = (
        ["--imatrix", gpt2_importance(meter.source.parent)] if is_weighted else []
    )
    if kind == "MXFP4_MOE":  # gpt2 has no experts, so its feed-forward layers stand in for them
        options += (
            ["--dtype-for", "*.ffn_*.weight=MXFP4"] if is_ours else ["--tensor-type", "ffn_=mxfp4"]
        )
    if is_ours:
        meter.run(
            [
                CLI,
                "convert",
                meter.source,
                output,
                "--quantize",
                kind,
                "--threads",
                THREADS,
                *options,
            ]
        )
    else:
        floats = moe_gguf(meter.source.parent) if meter.source.is_dir() else meter.source
        meter.also_read.append(floats)
        script = '"$@" >/dev/null 2>&1 && sync "$0"'
        meter.run(
            [
                "sh",
                "-c",
                script,
                output,
                LLAMA_CPP / "llama-quantize",
                *options,
                floats,
                output,
                kind,
                THREADS,
            ]
        )

    def types() -> str:
        meter.note = f"{output.stat().st_size / 1e6:,.2f} MB; {judge(meter.source, output)}"
        tensors = import_module("gguf").GGUFReader(output).tensors
        return str(sorted((each.name, each.tensor_type) for each in tensors))

    return types


def _gpt2_row(kind: str, ratio: int | None, rounds: int, is_weighted: bool = True) -> Case:
    work = partial(_quantize, kind, is_weighted)
    return Case(
        f"gpt2-{kind.lower()}" + ("" if is_weighted else "-plain"),
        f"gpt2 to {kind}" + (", with an importance matrix" if is_weighted else ""),
        gpt2_with_importance,
        partial(work, True, _divergence),
        {"llama-quantize": partial(work, False, _divergence)},
        (f"{ratio}x, " if ratio else "") + "no higher divergence",
        large=False,
        on_request=not is_weighted and kind != "MXFP4_MOE",
        most_rounds=rounds,
    )


CASES = [
    Case(
        "moe-q4_k_m",
        "A 2.1 GB MoE folder to Q4_K_M",
        moe_with_floats,
        partial(_quantize, "Q4_K_M", False, True, _first_layers_error),
        {"llama-quantize": partial(_quantize, "Q4_K_M", False, False, _first_layers_error)},
        "15x; 256 MB",
        most_rounds=2,
    ),
    *(_gpt2_row(kind, 8, 3) for kind in ("Q2_K", "Q3_K_M", "IQ4_XS", "Q4_K_M")),
    *(_gpt2_row(kind, None, 1) for kind in ("Q3_K_S", "Q3_K_L", "IQ4_NL")),
    _gpt2_row("MXFP4_MOE", None, 1, is_weighted=False),
    *(
        _gpt2_row(kind, 3, 1)
        for kind in ("IQ3_XXS", "IQ3_S", "IQ3_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M")
    ),
    *(_gpt2_row(kind, 8, 3, is_weighted=False) for kind in ("Q2_K", "Q3_K_M", "IQ4_XS")),
    _gpt2_row("IQ3_S", 3, 1, is_weighted=False),
]
