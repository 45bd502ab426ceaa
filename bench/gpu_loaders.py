"""Ways to get a model onto a GPU. Each ends with every tensor there, in memory that it keeps.

A peer whose best settings depend on the machine runs once with each; the ratio is to the fastest.
"""

import contextlib
import os
from functools import partial
from importlib import import_module

import inputs
import plain_model
from case import Contender, Digest, as_safetensors, digest_tensors
from gpu_meter import DEVICE, timed_on_gpu
from loaders import fastsafetensors_loader
from meter import Meter


def _paths(meter: Meter) -> list[str]:
    return [str(file) for file in inputs.shards(meter.source)]


def load_files(package: str, meter: Meter, **options: str) -> Digest:
    load_file = as_safetensors(package).load_file
    with timed_on_gpu(meter) as tensors:
        for path in _paths(meter):
            tensors.update(load_file(path, DEVICE, **options))
    return partial(digest_tensors, tensors)


def get_each(package: str, meter: Meter) -> Digest:
    safe_open = as_safetensors(package).safe_open
    with timed_on_gpu(meter) as tensors:
        for path in _paths(meter):
            with safe_open(path, "pt", DEVICE) as file:
                tensors.update((name, file.get_tensor(name)) for name in file.keys())
    return partial(digest_tensors, tensors)


def prefetch(package: str, meter: Meter, together: bool = False, **options: int) -> Digest:
    """`together` starts every shard before it takes a tensor."""
    safe_open, paths = as_safetensors(package).safe_open, _paths(meter)
    with timed_on_gpu(meter) as tensors:
        for group in [paths] if together else [[path] for path in paths]:
            with contextlib.ExitStack() as stack:
                files = [stack.enter_context(safe_open(path, "pt", DEVICE)) for path in group]
                for loader in [stack.enter_context(file.prefetch(**options)) for file in files]:
                    tensors.update(iter(loader))
    return partial(digest_tensors, tensors)


def iterate(meter: Meter) -> Digest:
    from tensorkeep.torch import iterate_weights

    with timed_on_gpu(meter) as tensors:
        tensors.update(iterate_weights(_paths(meter), DEVICE))
    return partial(digest_tensors, tensors)


def from_pretrained(package: str, meter: Meter) -> Digest:
    as_safetensors(package)
    model_class = plain_model.llama_class()
    with timed_on_gpu(meter) as tensors:
        tensors.update(model_class.from_pretrained(meter.source, device_map="cuda").state_dict())
    return partial(digest_tensors, tensors)


def with_instanttensor(meter: Meter, backends: str, **options: int) -> Digest:
    """Its tensors are copies. With `copy=False` they are views of a ring that it overwrites."""
    os.environ["INSTANTTENSOR_BACKEND"] = backends
    os.environ["INSTANTTENSOR_CACHE_BUFFER"] = "1"  # or unpinning would be timed too
    safe_open = import_module("instanttensor").safe_open
    with timed_on_gpu(meter) as tensors, safe_open(_paths(meter), "pt", DEVICE, **options) as file:
        tensors.update(file.tensors())
    return partial(digest_tensors, tensors)


def with_fastsafetensors(meter: Meter, **options: int) -> Digest:
    load = fastsafetensors_loader(meter)
    with timed_on_gpu(meter) as tensors:
        tensors.update(load(DEVICE, **options))
    return partial(digest_tensors, tensors)


_WARM_PEERS: dict[str, Contender] = {
    "InstantTensor, buffered": partial(with_instanttensor, backends="BUFFERED"),
    "InstantTensor, mmap": partial(with_instanttensor, backends="MMAP"),
}
_COLD_PEERS: dict[str, Contender] = {
    "InstantTensor, direct": partial(with_instanttensor, backends="URING,AIO"),
    # By default it first pins 512 buffers of 8 MiB, which only a far larger model repays.
    "InstantTensor, direct, 32 deep": partial(
        with_instanttensor, backends="URING,AIO", io_depth=32
    ),
    "fastsafetensors, GDS if present": partial(with_fastsafetensors, nogds=False),
}


def peers(cold: bool, sharded: bool) -> dict[str, Contender]:
    reference = partial(prefetch, "safetensors")
    return {
        "safetensors, `prefetch`": reference,
        "safetensors, `prefetch` on 16 threads": partial(reference, threads=16),
        **(
            {"safetensors, `prefetch` of all shards at once": partial(reference, together=True)}
            if sharded
            else {}
        ),
        "safetensors, `load_file`": partial(load_files, "safetensors"),
        "safetensors, `load_file` with pread": partial(load_files, "safetensors", backend="pread"),
        "fastsafetensors": with_fastsafetensors,
        "fastsafetensors, 128 MiB of buffers": partial(with_fastsafetensors, bbuf_size_kb=1 << 17),
        **(_COLD_PEERS if cold else _WARM_PEERS),
    }
