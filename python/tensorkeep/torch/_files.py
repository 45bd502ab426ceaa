"""Dicts of tensors to and from files and bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from tensorkeep._memory import lazy_class, views_of
from tensorkeep._safe_open import load_all, load_bytes
from tensorkeep._saving import to_bytes, to_file
from tensorkeep._typing import Backend, BytesLike, Metadata, Target
from tensorkeep.torch._sharing import find_shared
from tensorkeep.torch._tensors import check_savable, view_of

if TYPE_CHECKING:
    from tensorkeep._lazy_tensor import LazyTensor
    from tensorkeep._memory import Views


def check_all_savable(tensors: Mapping[str, Any]) -> Mapping[str, torch.Tensor]:
    """Return those that are torch's. The others are lazy."""
    if not isinstance(tensors, Mapping):
        raise ValueError(f"Expected a dict of [str, torch.Tensor] but received {type(tensors)}")
    lazy = lazy_class()
    real = {name: tensor for name, tensor in tensors.items() if type(tensor) is not lazy}
    for name, tensor in real.items():
        check_savable(name, tensor)
    return real


def unshared_views(tensors: Mapping[str, Any]) -> Views:
    shared = [group for group in find_shared(check_all_savable(tensors)) if len(group) > 1]
    if shared:
        raise RuntimeError(
            f"Some tensors share memory, and would be separate once loaded: {shared}. "
            "Use `save_model`, which stores tied weights once, or clone them."
        )
    return views_of(tensors, view_of)


def save(
    tensors: Mapping[str, torch.Tensor | LazyTensor],
    metadata: Metadata = None,
    *,
    checksum: bool = False,
) -> bytes:
    """Return the bytes of a safetensors file. Tensors may have any strides."""
    return to_bytes(unshared_views(tensors), metadata, checksum)


def save_file(
    tensors: Mapping[str, torch.Tensor | LazyTensor],
    filename: Target,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Write a safetensors file atomically. `durable=False` skips the flush to the device.

    The tensors are written from where they are, so they must not change during the call. Lazy
    ones are read as they are written, in fixed memory.
    """
    to_file(unshared_views(tensors), filename, metadata, durable, checksum)


def load(
    data: BytesLike, *, dtype: torch.dtype | str | None = None, verify: bool = False
) -> dict[str, torch.Tensor]:
    """Return copies of the tensors in the bytes of a safetensors file."""
    return load_bytes(data, "pt", "cpu", dtype, verify)


def load_file(
    filename: Target,
    device: str | int | torch.device = "cpu",
    *,
    backend: Backend = None,
    dtype: torch.dtype | str | None = None,
    verify: bool = False,
) -> dict[str, torch.Tensor]:
    """Return every tensor of a file; `safe_open` describes `backend`.

    `dtype` casts the F64, F32, F16 and BF16 tensors as they are read, but not the scales of
    quantized weights.
    """
    return load_all(filename, "pt", device, backend, dtype, verify)
