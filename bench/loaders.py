"""Other ways to get a model into memory of its own, each with its best settings."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import inputs
from case import Contender, Digest, digest_tensors, touch_pages
from limits import CORES
from meter import Meter


@inputs.kept_as("llama.tensors")
def _tensorized(path: Path) -> None:
    from safetensors.torch import load_file

    writer = import_module("tensorizer").TensorSerializer(path)
    writer.write_state_dict(load_file(inputs.llama(path.parent)))
    writer.close()


def with_torch(meter: Meter, mmap: bool) -> Digest:
    import torch

    meter.source = inputs.llama_pickle(meter.source.parent)
    with meter.timed():
        tensors = torch.load(meter.source, mmap=mmap)
        if mmap:
            tensors = {name: each.clone() for name, each in tensors.items()}
        touch_pages(tensors)
    return partial(digest_tensors, tensors)


def fastsafetensors_loader(meter: Meter) -> Callable[..., dict[str, Any]]:
    """Import it, and return a function that loads the source to a device."""
    # By default it reads past the page cache, even if the file is there.
    os.environ["FASTSAFETENSORS_ODIRECT"] = str(int(meter.cold))
    import_module("torch")
    loader_class = import_module("fastsafetensors").SafeTensorsFileLoader

    def load(device: str, nogds: bool = True, **options: int) -> dict[str, Any]:
        loader = loader_class(None, device, nogds=nogds, **options)
        loader.add_filenames({0: [str(file) for file in inputs.shards(meter.source)]})
        # With GDS, one thread reads each block, and by default a file is one block.
        blocks = {} if nogds else {"max_copy_block_size": 128 << 20}
        loaded = loader.copy_files_to_device(**blocks)
        return {name: loaded.get_tensor(name) for name in loader.get_keys()}

    return load


def with_fastsafetensors(meter: Meter, **options: int) -> Digest:
    load = fastsafetensors_loader(meter)
    with meter.timed():
        tensors = load("cpu", **options)
        touch_pages(tensors)
    return partial(digest_tensors, tensors)


def with_streamer(meter: Meter, buffered: bool = False) -> Digest:
    if buffered:  # by default it too reads past the page cache
        os.environ["RUNAI_STREAMER_FS_STRATEGY"] = "sync_buffered"
    # With room for the whole file, its tensors need no copy.
    os.environ["RUNAI_STREAMER_MEMORY_LIMIT"] = "-1"
    with import_module("runai_model_streamer").SafetensorsStreamer() as streamer:
        with meter.timed():
            streamer.stream_file(str(meter.source))
            tensors = dict(streamer.get_tensors())
            touch_pages(tensors)
        return partial(str, digest_tensors(tensors))


def with_tensorizer(meter: Meter) -> Digest:
    reader = import_module("tensorizer").TensorDeserializer
    meter.source = _tensorized(meter.source.parent)
    with meter.timed():
        tensors = dict(reader(meter.source, device="cpu", num_readers=max(8, CORES)))
        touch_pages(tensors)
    return partial(digest_tensors, tensors)


def with_mlx(meter: Meter) -> Digest:
    mx = import_module("mlx.core")
    with meter.timed():
        arrays = mx.load(str(meter.source))
        mx.eval(arrays)

    def digest() -> str:
        """As `digest_tensors`, for bf16."""
        result = hashlib.sha256()
        for name, array in sorted(arrays.items()):
            result.update(
                f"{name} torch.{str(array.dtype)[9:]} torch.Size({list(array.shape)})".encode()
            )
            result.update(memoryview(array.view(mx.uint8)))
        return result.hexdigest()

    return digest


LOADERS: dict[str, Contender] = {
    "`torch.load`": partial(with_torch, mmap=False),
    "`torch.load`, mmap and clone": partial(with_torch, mmap=True),
    "fastsafetensors": with_fastsafetensors,
    "Run:ai Model Streamer": with_streamer,
    "Run:ai Model Streamer, buffered": partial(with_streamer, buffered=True),
    "tensorizer": with_tensorizer,
    "MLX": with_mlx,
}
