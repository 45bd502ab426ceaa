"""Measuring work on a GPU: its time, and the memory that it takes on the host and the device."""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from meter import Meter, highest_rise, private_bytes

DEVICE = "cuda:0"


@functools.cache
def why_no_gpu() -> str | None:
    # In a child, as the processes that this one starts would inherit the size of torch.
    program = "import torch; print(torch.cuda.is_available())"
    found = subprocess.check_output([sys.executable, "-c", program], text=True).split()[-1]
    return None if found == "True" else "it needs a GPU, and torch finds none"


@contextlib.contextmanager
def timed_on_gpu(meter: Meter) -> Iterator[dict[str, Any]]:
    """Time the block until the device is idle. It puts the tensors that it loads in the dict."""
    import torch

    def device_bytes() -> int:  # from the driver, as not every loader allocates through torch
        free, total = torch.cuda.mem_get_info(DEVICE)
        return total - free

    torch.zeros(1, device=DEVICE)  # creates the context
    tensors: dict[str, Any] = {}
    with (
        meter.timed(torch.cuda.synchronize),
        # The system does not count pinned memory apart, so this is an upper bound for it.
        highest_rise(private_bytes) as host,
        highest_rise(device_bytes) as device,
    ):
        yield tensors
    if elsewhere := [name for name, each in tensors.items() if each.device != torch.device(DEVICE)]:
        sys.exit(f"{elsewhere[0]} was not loaded to {DEVICE}")
    extra = device() - sum(tensor.nbytes for tensor in tensors.values())
    meter.amounts = {
        "pinned: at most {:,.0f} MB": host() / 1e6,
        "extra on the device: {:,.0f} MB": max(0, extra) / 1e6,
    }
