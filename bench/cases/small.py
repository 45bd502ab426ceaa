"""Small work, many times over, beside the reference on each of its back ends."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import inputs
from case import Case, Digest, digest_file, digest_tensors, flush
from meter import Meter


@inputs.kept_as("small.safetensors")
def ten_kilobytes(path: Path) -> None:
    from safetensors.torch import save_file

    save_file(inputs.random_weights({f"layer.{at}.weight": (32, 32) for at in range(5)}), path)


def save(count: int, durable: bool, package: str, meter: Meter) -> Digest:
    module = import_module(f"{package}.torch")
    tensors = module.load_file(meter.source, backend="pread")
    options = {"durable": durable} if package == "tensorkeep" else {}
    with meter.timed():
        for _ in range(count):
            module.save_file(tensors, meter.output, **options)
            if durable and not options:
                flush(meter.output)
                flush(meter.output.parent)
    return partial(digest_file, meter.output)


def load(package: str, meter: Meter, **options: str) -> Digest:
    load_file = import_module(f"{package}.torch").load_file
    with meter.timed():
        for _ in range(1000):
            tensors = load_file(meter.source, **options)
    return partial(digest_tensors, tensors)


def get_tensors(package: str, meter: Meter, **options: str) -> Digest:
    with import_module(f"{package}.torch").safe_open(meter.source, "pt", **options) as file:
        names = file.keys()[:10_000]
        with meter.timed():
            tensors = {name: file.get_tensor(name) for name in names}
    return partial(digest_tensors, tensors)


def get_slices(package: str, meter: Meter, **options: str) -> Digest:
    with import_module(f"{package}.torch").safe_open(meter.source, "pt", **options) as file:
        names = file.keys()[:10_000]
        with meter.timed():
            tensors = {name: file.get_slice(name)[2:10] for name in names}
    return partial(digest_tensors, tensors)


def _saving(key: str, title: str, count: int, durable: bool) -> Case:
    work = partial(save, count, durable)
    peers = {"safetensors": partial(work, "safetensors")}
    return Case(
        key, title, ten_kilobytes, partial(work, "tensorkeep"), peers, "no slower", large=False
    )


def _reading(
    key: str, title: str, source: Callable[[Path], Path], work: Callable[..., Digest]
) -> Case:
    peers = {
        f"safetensors, {each}": partial(work, "safetensors", backend=each)
        for each in ("mmap", "pread")
    }
    others = {"tensorkeep, pread": partial(work, "tensorkeep", backend="pread")}
    return Case(
        key, title, source, partial(work, "tensorkeep"), peers, "no slower", others, large=False
    )


CASES = [
    _saving("small-save", "Save 10 KB, 1,000 times, not durably", 1000, False),
    _saving("small-durable", "Save 10 KB, 200 times, durably", 200, True),
    _reading("small-load", "Load 10 KB, 1,000 times", ten_kilobytes, load),
    _reading("get-tensor", "`get_tensor` of 10,000 small tensors", inputs.experts, get_tensors),
    _reading("slices", "A slice of each of them", inputs.experts, get_slices),
]
