"""What a GPU's link can do: plain copies between memory that is allocated and pinned already."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import inputs
from gpu_meter import DEVICE
from meter import Meter

_PIECE = 256 << 20
_REQUEST, _READERS = 4 << 20, 32


def _pinned(size: int) -> Any:
    import torch

    return torch.zeros(size, dtype=torch.uint8, pin_memory=True)


def copy_pinned(meter: Meter, to_host: bool = False) -> None:
    import torch

    size = sum(file.stat().st_size for file in inputs.shards(meter.source))
    on_device = torch.split(torch.zeros(size, dtype=torch.uint8, device=DEVICE), _PIECE)
    on_host = [_pinned(len(piece)) for piece in on_device]
    targets, sources = (on_host, on_device) if to_host else (on_device, on_host)
    with meter.timed(torch.cuda.synchronize):
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source, non_blocking=True)


def read_and_copy(meter: Meter) -> None:
    """Each thread reads past the page cache into its own pinned buffer, and copies from there."""
    import torch

    requests = []
    for file in inputs.shards(meter.source):
        source, size = os.open(file, os.O_RDONLY | os.O_DIRECT), file.stat().st_size
        on_device = torch.zeros(size, dtype=torch.uint8, device=DEVICE)
        requests += [(source, at, on_device[at:][:_REQUEST]) for at in range(0, size, _REQUEST)]
    buffers = [_pinned(_REQUEST) for _ in range(_READERS)]

    def serve(reader: int) -> None:
        buffer = buffers[reader]
        for source, at, target in requests[reader::_READERS]:
            count = os.preadv(source, [buffer.numpy()], at)
            target.copy_(buffer[:count])

    with meter.timed(torch.cuda.synchronize), ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(serve, range(_READERS)))
