"""The native path to and from GPUs. On ROCm it is opt-in, as it has not run there."""

import os
from typing import TypeAlias

import torch

from tensorkeep import _native

#: Whether it is HIP, the device's index, and the stream.
Stream: TypeAlias = tuple[bool, int, int]


def stream_for(device: torch.device | str | int) -> Stream | None:
    """Return torch's current stream, or None if copies to this device go through torch."""
    if not isinstance(device, torch.device):
        if device == "cpu":
            return None
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type != "cuda":
        return None
    is_hip = torch.version.hip is not None
    is_wanted = (os.environ.get("TENSORKEEP_NATIVE_GPU") or ("0" if is_hip else "1")) == "1"
    if not (is_wanted and torch.cuda.is_available() and _native.has_driver(is_hip)):
        return None
    index = torch.cuda.current_device() if device.index is None else device.index
    return is_hip, index, torch.cuda.current_stream(index).cuda_stream


def release_pinned_memory() -> None:
    """Free the pinned host memory that is kept for the next load or background save."""
    _native.release_pinned_memory()
