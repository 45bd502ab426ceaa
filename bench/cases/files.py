"""Opening, loading and saving one safetensors file."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import inputs
from case import Case, Contender, Digest, digest_file, digest_tensors, flush, touch_pages
from loaders import LOADERS
from meter import Meter


def load_lazily(package: str, meter: Meter) -> Digest:
    load_file = import_module(f"{package}.torch").load_file
    with meter.timed():
        tensors = load_file(meter.source)
    return partial(digest_tensors, tensors)


def map_pickle(meter: Meter) -> Digest:
    import torch

    meter.source = inputs.gpt2_pickle(meter.source.parent)
    with meter.timed():
        tensors = torch.load(meter.source, mmap=True)
    return partial(digest_tensors, tensors)


def get_one(package: str, meter: Meter) -> Digest:
    safe_open = import_module(f"{package}.torch").safe_open
    name = "model.layers.30.mlp.experts.256.up_proj.weight"
    with meter.timed(), safe_open(meter.source, "pt") as file:
        tensor = file.get_tensor(name)
    return partial(digest_tensors, {name: tensor})


def load_owned(
    package: str, meter: Meter, then: Callable[[Any], Any] | None = None, **options: str
) -> Digest:
    load_file = import_module(f"{package}.torch").load_file
    with meter.timed():
        tensors = load_file(meter.source, **options)
        if then:
            tensors = {name: then(tensor) for name, tensor in tensors.items()}
        touch_pages(tensors)
    return partial(digest_tensors, tensors)


def save_durably(package: str, meter: Meter) -> Digest:
    from safetensors.torch import load_file

    save_file = import_module(f"{package}.torch").save_file
    tensors = load_file(meter.source, backend="pread")
    with meter.timed():
        save_file(tensors, meter.output)
        if package == "safetensors":
            flush(meter.output)
    return partial(digest_file, meter.output)


def import_package(package: str, meter: Meter) -> Digest:
    # In a bare interpreter, where no module that the package needs is loaded already.
    program = (
        f"import time; start = time.perf_counter(); import {package}; "
        f"print(time.perf_counter() - start, {package}.safe_open.__name__)"
    )
    seconds, name = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    meter.seconds = float(seconds)
    return lambda: name


def _like_for_like(
    key: str, title: str, source: Any, work: Callable[[str, Meter], Digest], **rest: Any
) -> Case:
    ours, peer = partial(work, "tensorkeep"), partial(work, "safetensors")
    return Case(key, title, source, ours, {"safetensors": peer}, **rest)


def _owned(key: str, title: str, target: str, *, cold: bool) -> Case:
    peers: dict[str, Contender] = {
        "safetensors, pread": partial(load_owned, "safetensors", backend="pread"),
        "safetensors, mmap and clone": partial(load_owned, "safetensors", then=lambda t: t.clone()),
        **LOADERS,
    }
    ours = partial(load_owned, "tensorkeep", backend="pread")
    return Case(key, title, inputs.llama, ours, peers, target, cold=cold)


CASES = [
    _like_for_like(
        "lazy",
        "Lazy `load_file` of gpt2",
        inputs.gpt2,
        load_lazily,
        target="3x",
        others={"`torch.load(mmap=True)`": map_pickle},
        large=False,
    ),
    _like_for_like(
        "open-many",
        "Open 92,160 tensors, get one",
        inputs.experts,
        get_one,
        target="8x",
        large=False,
    ),
    _like_for_like(
        "load-many", "`load_file` of 92,160 tensors", inputs.experts, load_lazily, target="4x"
    ),
    _owned(
        "warm", "2 GB into owned memory, warm", "1.15x the limit; 1.05x the tensors", cold=False
    ),
    _owned("cold", "2 GB into owned memory, cold", "ahead, 1.1x the limit", cold=True),
    Case(
        "cast",
        "Load 2 GB, bf16 to f16",
        inputs.llama,
        partial(load_owned, "tensorkeep", dtype="float16"),
        {"safetensors and `.half()`": partial(load_owned, "safetensors", then=lambda t: t.half())},
        "2x",
    ),
    _like_for_like(
        "save",
        "Save 2 GB durably",
        inputs.llama,
        save_durably,
        target="2x; 128 MB",
    ),
    _like_for_like(
        "import", "`import`", inputs.experts, import_package, target="10 ms", large=False
    ),
]
