"""Writing GGUF beside `llama-quantize`, and dequantizing beside each scheme's own CPU code."""

import json
import os
import pydoc_data.topics
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import inputs
from case import CLI, Case, Digest, digest_tensors
from meter import Meter

LLAMA_CPP = Path(os.environ.get("LLAMA_CPP", "build/llama.cpp/bin"))
THREADS = str(len(os.sched_getaffinity(0)))
LAYERS, OUTPUTS, INPUTS = 8, 4096, 4096


@inputs.kept_as("llama-307m.gguf")
def float_gguf(path: Path) -> None:
    gguf = import_module("gguf")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(4)
    writer.add_context_length(2048)
    writer.add_embedding_length(2048)
    writer.add_feed_forward_length(5632)
    writer.add_head_count(32)
    writer.add_head_count_kv(4)
    writer.add_layer_norm_rms_eps(1e-5)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 4)
    for name, tensor in inputs.random_weights(inputs.llama_shapes(4)).items():
        values = tensor.half() if tensor.ndim == 2 else tensor.float()
        writer.add_tensor(names.get_name(name, [".weight"]), values.numpy())
    _finish(writer)


def _finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gpt2_folder() -> Path:
    from huggingface_hub import snapshot_download

    wanted = ["config.json", "tokenizer.json", "model.safetensors"]
    return Path(snapshot_download("openai-community/gpt2", allow_patterns=wanted))


@inputs.kept_as("gpt2-f32.gguf")
def gpt2_gguf(path: Path) -> None:
    subprocess.check_output([CLI, "convert", gpt2_folder(), path])


def rms_error(source: Path, output: Path, start: str = "") -> str:
    gguf = import_module("gguf")
    exact = {each.name: each for each in gguf.GGUFReader(source).tensors}
    squares = count = 0
    for each in gguf.GGUFReader(output).tensors:
        if not each.name.startswith(start):
            continue
        values = gguf.dequantize(exact[each.name].data, exact[each.name].tensor_type)
        error = gguf.dequantize(each.data, each.tensor_type) - values
        squares, count = squares + (error**2).sum(dtype="f8"), count + error.size
    return f"RMS error {(squares / count) ** 0.5:.4e}"


def _perplexity(_source: Path, output: Path) -> str:
    text = output.with_suffix(".txt")
    text.write_text(" ".join(" ".join(pydoc_data.topics.topics.values()).split()))
    command = [LLAMA_CPP / "llama-perplexity", "-m", output, "-f", text, "--chunks", "32"]
    printed = subprocess.check_output(list(map(str, command)), stderr=subprocess.STDOUT, text=True)
    return f"perplexity {float(re.findall(r'PPL = ([0-9.]+)', printed)[0]):.2f}"


def quantize(kind: str, judge: Callable[[Path, Path], str], is_ours: bool, meter: Meter) -> Digest:
    output = meter.output.with_suffix(".gguf")
    if is_ours:
        meter.run([CLI, "convert", meter.source, output, "--quantize", kind, "--threads", THREADS])
    else:
        script = '"$0" "$1" "$2" "$3" "$4" 2>/dev/null && sync "$2"'
        meter.run(
            ["sh", "-c", script, LLAMA_CPP / "llama-quantize", meter.source, output, kind, THREADS]
        )

    def types() -> str:
        meter.note = judge(meter.source, output)
        tensors = import_module("gguf").GGUFReader(output).tensors
        return str(sorted((each.name, each.tensor_type) for each in tensors))

    return types


@inputs.kept_as("q4_k.gguf")
def q4_k(path: Path) -> None:
    import numpy as np

    gguf = import_module("gguf")
    writer = gguf.GGUFWriter(path, "llama")
    random = np.random.default_rng(0)
    for layer in range(LAYERS):
        blocks = random.integers(0, 256, (OUTPUTS, INPUTS // 256, 144), np.uint8)
        blocks[..., 1:4:2] = 0x10  # finite scales
        writer.add_tensor(
            f"{layer}.weight", blocks.reshape(OUTPUTS, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_K
        )
    _finish(writer)


def _save_layers(
    folder: Path, layer: Callable[[], dict[str, Any]], settings: dict[str, Any]
) -> None:
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    tensors = {f"{index}.{name}": each for index in range(LAYERS) for name, each in layer().items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))


@inputs.kept_as("gptq")
def gptq(folder: Path) -> None:
    import torch

    def layer() -> dict[str, Any]:
        words = partial(torch.randint, -(2**31), 2**31, dtype=torch.int32)
        return {
            "qweight": words((INPUTS // 8, OUTPUTS)),
            "qzeros": words((INPUTS // 128, OUTPUTS // 8)),
            "scales": torch.rand(INPUTS // 128, OUTPUTS).half(),
            "g_idx": torch.arange(INPUTS, dtype=torch.int32) // 128,
        }

    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128, "format": "gptq_v2"}
    _save_layers(folder, layer, settings)


@inputs.kept_as("nf4")
def nf4(folder: Path) -> None:
    import torch

    def layer() -> dict[str, Any]:
        weight = torch.randn(OUTPUTS, INPUTS).bfloat16()
        codes, state = import_module("bitsandbytes.functional").quantize_4bit(
            weight, quant_type="nf4"
        )
        parts = {
            f"weight.{name}": each.clone() for name, each in state.as_dict(packed=True).items()
        }
        return {"weight": codes, **parts}

    _save_layers(folder, layer, {"quant_method": "bitsandbytes"})


def dequantize(meter: Meter) -> Digest:
    import tensorkeep.torch

    with meter.timed():
        tensors = tensorkeep.open(meter.source, "pt", dequantize=True).load()
    return partial(digest_tensors, tensors)


def with_gguf(meter: Meter) -> Digest:
    import torch

    gguf = import_module("gguf")
    with meter.timed():
        stored = gguf.GGUFReader(meter.source).tensors
        tensors = {
            each.name: torch.from_numpy(gguf.dequantize(each.data, each.tensor_type))
            for each in stored
        }
    return partial(digest_tensors, tensors)


def _with_library(meter: Meter, decode: Callable[[dict[str, Any]], Any]) -> Digest:
    from safetensors.torch import load_file

    def layer(stored: dict[str, Any], index: int) -> Any:
        return decode({name[2:]: each for name, each in stored.items() if name[0] == str(index)})

    layer(load_file(meter.source / "model.safetensors"), 0)  # what is set up at first use
    with meter.timed():
        stored = load_file(meter.source / "model.safetensors")
        tensors = {f"{index}.weight": layer(stored, index) for index in range(LAYERS)}
    return partial(digest_tensors, tensors)


def with_gptqmodel(meter: Meter) -> Digest:
    sys.path.insert(0, "build/quantizers")
    linear = import_module("gptqmodel.nn_modules.qlinear.torch").TorchLinear
    module = linear(4, 128, False, False, INPUTS, OUTPUTS)
    module.post_init()

    def decode(parts: dict[str, Any]) -> Any:
        module.load_state_dict(parts, assign=True, strict=False)
        module.clear_weight_cache()
        module._stream_reset_cache()
        return module.dequantize_weight().T

    return _with_library(meter, decode)


def with_bitsandbytes(meter: Meter) -> Digest:
    library = import_module("bitsandbytes.functional")

    def decode(parts: dict[str, Any]) -> Any:
        codes = parts.pop("weight")
        return library.dequantize_4bit(codes, library.QuantState.from_dict(parts, "cpu"))

    return _with_library(meter, decode)


def _against_llama_cpp(
    key: str, title: str, source: Callable[[Path], Path], kind: str, target: str
) -> Case:
    work = partial(quantize, kind, _perplexity if source is gpt2_gguf else rms_error)
    return Case(
        key, title, source, partial(work, True), {"llama-quantize": partial(work, False)}, target
    )


CASES = [
    *(
        _against_llama_cpp(
            kind.lower(), f"307M parameters to {kind}", float_gguf, kind, f"{ratio}x, no more error"
        )
        for kind, ratio in [("Q4_K_M", 8), ("Q6_K", 4), ("Q8_0", 2), ("Q4_0", 2)]
    ),
    _against_llama_cpp("perplexity", "gpt2 to Q4_K_M", gpt2_gguf, "Q4_K_M", "at most 1% higher"),
    Case("from-q4_k", "Dequantize 134M of Q4_K", q4_k, dequantize, {"gguf": with_gguf}, "5x"),
    Case(
        "from-gptq",
        "Dequantize 134M of GPTQ",
        gptq,
        dequantize,
        {"GPTQModel": with_gptqmodel},
        "5x",
    ),
    Case(
        "from-nf4",
        "Dequantize 134M of NF4",
        nf4,
        dequantize,
        {"bitsandbytes": with_bitsandbytes},
        "5x",
    ),
]
