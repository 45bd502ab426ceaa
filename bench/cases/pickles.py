"""Converting, loading, inspecting and comparing PyTorch checkpoints."""

import hashlib
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import inputs
from case import CLI, Case, Digest, digest_file, digest_tensors, flush, touch_pages
from meter import Meter

_CONVERT = """
import os, sys, torch, safetensors.torch
safetensors.torch.save_file(torch.load(sys.argv[1]), sys.argv[2], {"format": "pt"})
os.fsync(os.open(sys.argv[2], os.O_RDONLY))
"""
_INSPECT = """
import json, sys, torch
tensors = torch.load(sys.argv[1], mmap=True)
print(json.dumps({"tensors": [{"name": n, "shape": t.shape} for n, t in tensors.items()]}))
"""


@inputs.kept_as("llama-10x.bin")
def ten_llamas(path: Path) -> None:
    import torch
    from safetensors.torch import load_file

    # Each mapping of the file is a storage of its own, and takes no memory.
    torch.save({copy: load_file(inputs.llama(path.parent)) for copy in range(10)}, path)


def convert(command: list[str | Path], meter: Meter) -> Digest:
    meter.run([*command, meter.source, meter.output])
    return partial(digest_file, meter.output)


def inspect(command: list[str | Path], meter: Meter) -> Digest:
    report = json.loads(meter.run([*command, meter.source]))
    shapes = [(each["name"], each["shape"]) for each in report["tensors"]]
    return hashlib.sha256(repr(shapes).encode()).hexdigest


def load(package: str, meter: Meter) -> Digest:
    import torch

    import tensorkeep.torch

    with meter.timed():
        tensors = (
            torch.load(meter.source)
            if package == "torch"
            else tensorkeep.open(meter.source, "pt").load()
        )
        touch_pages(tensors)
    return partial(digest_tensors, tensors)


def diff(package: str, meter: Meter) -> Digest:
    shutil.copyfile(meter.source, meter.output)
    flush(meter.output)
    meter.also_read.append(meter.output)
    if package == "tensorkeep":
        equal = json.loads(meter.run([CLI, "diff", "--json", meter.source, meter.output]))["equal"]
        return partial(str, equal)
    import torch
    from safetensors.torch import load_file

    with meter.timed():
        left, right = load_file(meter.source), load_file(meter.output)
        equal = left.keys() == right.keys() and all(torch.equal(left[k], right[k]) for k in left)
    return partial(str, equal)


CASES = [
    Case(
        "convert",
        "Convert a 2 GB `.bin`, whole process",
        inputs.llama_pickle,
        partial(convert, [CLI, "convert"]),
        {"`torch.load`, `save_file`, `fsync`": partial(convert, [sys.executable, "-c", _CONVERT])},
        "4x; 128 MB",
    ),
    Case(
        "convert-10x",
        "Convert a 20 GB `.bin`, cold",
        ten_llamas,
        partial(convert, [CLI, "convert"]),
        {},
        "128 MB",
        cold=True,
        large=False,
        on_request=True,
    ),
    Case(
        "load-bin",
        "Load a 2 GB `.bin` into owned tensors",
        inputs.llama_pickle,
        partial(load, "tensorkeep"),
        {"`torch.load`": partial(load, "torch")},
        "2.5x",
    ),
    Case(
        "inspect-bin",
        "`inspect` of it, whole process",
        inputs.llama_pickle,
        partial(inspect, [CLI, "inspect", "--json"]),
        {"`torch.load(mmap=True)`": partial(inspect, [sys.executable, "-c", _INSPECT])},
        "50x",
        large=False,
    ),
    Case(
        "diff",
        "`diff` of two 2 GB files",
        inputs.llama,
        partial(diff, "tensorkeep"),
        {"safetensors and `torch.equal`": partial(diff, "safetensors")},
        "no slower; 128 MB",
        large=False,
    ),
]
