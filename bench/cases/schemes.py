"""Quantizing a folder to FP8 and to NVFP4, beside llm-compressor's `model_free_ptq` on the CPU."""

import os
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import inputs
from case import CLI, Case, Digest, flush
from meter import Meter

THREADS = len(os.sched_getaffinity(0))


def _judge(meter: Meter, output: Path) -> str:
    """Note the error of the quantized weights, and return their names and schemes."""
    import tensorkeep

    exact = tensorkeep.open(meter.source, "pt")
    decoded = tensorkeep.open(output, "pt", dequantize=True)
    schemes = {name: each.scheme for name, each in tensorkeep.open(output).quantized.items()}
    errors = squares = 0.0
    for name in schemes:
        values = exact[name].load().float()
        errors += (decoded.load(dtype="float32", names=[name])[name] - values).square().sum().item()
        squares += values.square().sum().item()
    meter.note = f"relative error {(errors / squares) ** 0.5:.4%}"
    return str(sorted(schemes.items()))


def with_tensorkeep(scheme: str, meter: Meter) -> Digest:
    output = meter.output.with_suffix("")
    meter.run([CLI, "convert", meter.source, output, "--quantize", scheme, f"--threads={THREADS}"])
    return partial(_judge, meter, output)


def with_llm_compressor(preset: str, meter: Meter) -> Digest:
    """Its imports are not timed. On a CPU it takes one file at a time, on torch's threads."""
    sys.path.insert(0, "build/quantizers")
    library = import_module("llmcompressor")
    import_module("loguru").logger.remove()
    import_module("torch").set_num_threads(THREADS)
    output = meter.output.with_suffix("")
    with meter.timed():
        library.model_free_ptq(
            meter.source, output, preset, ignore=["lm_head", "model.embed_tokens"], device="cpu"
        )
        for file in output.iterdir():
            flush(file)
    return partial(_judge, meter, output)


CASES = [
    Case(
        f"to-{scheme}",
        f"A 2 GB folder to {scheme.upper()}",
        inputs.llama_folder,
        partial(with_tensorkeep, scheme),
        {"llm-compressor": partial(with_llm_compressor, preset)},
        "8x, no more error; 256 MB",
    )
    for scheme, preset in [("fp8", "FP8_DYNAMIC"), ("nvfp4", "NVFP4A16")]
]
