"""Loading to a GPU, and saving from it. These rows run where `nvidia-smi` is installed."""

import os
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import inputs
from case import Case, Digest, digest_file, digest_tensors, flush
from loaders import fastsafetensors_load
from meter import Meter

DEVICE = "cuda:0"


def _started(is_native: bool) -> Any:
    import torch

    os.environ["TENSORKEEP_NATIVE_GPU"] = str(int(is_native))
    torch.zeros(1, device=DEVICE)
    return torch.cuda


def load(package: str, meter: Meter, is_native: bool = False) -> Digest:
    cuda = _started(is_native)
    import_module(package)
    is_fast = package == "fastsafetensors"
    load_file = fastsafetensors_load if is_fast else import_module(f"{package}.torch").load_file
    with meter.timed(cuda.synchronize):
        tensors = load_file(meter.source, DEVICE)
    return partial(digest_tensors, {name: tensor.cpu() for name, tensor in tensors.items()})


def save(package: str, meter: Meter, is_native: bool = False) -> Digest:
    cuda, module = _started(is_native), import_module(f"{package}.torch")
    tensors = module.load_file(meter.source, DEVICE)
    with meter.timed(cuda.synchronize):
        module.save_file(tensors, meter.output)
        flush(meter.output)
    return partial(digest_file, meter.output)


_LOADERS = [name for name in ("safetensors", "fastsafetensors") if find_spec(name)]

CASES = [
    Case(
        key,
        title,
        inputs.llama,
        partial(work, "tensorkeep", is_native=True),
        {name: partial(work, name) for name in peers},
        "",
        others={"tensorkeep, through torch": partial(work, "tensorkeep")},
        cold=key == "gpu-cold",
        needs_gpu=True,
    )
    for key, title, work, peers in [
        ("gpu-warm", "2 GB to a GPU, warm", load, _LOADERS),
        ("gpu-cold", "2 GB to a GPU, cold", load, _LOADERS),
        ("gpu-save", "Save 2 GB from a GPU durably", save, ["safetensors"]),
    ]
]
