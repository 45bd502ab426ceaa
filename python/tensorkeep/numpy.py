"""Save and load NumPy arrays. This module stands in for `safetensors.numpy`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy.typing as npt

from tensorkeep import (
    TensorSpec,
    _arrays,
    _native,
    deserialize,
    safe_open,
    serialize,
    serialize_file,
)
from tensorkeep._arrays import Array
from tensorkeep._frameworks import require_cpu
from tensorkeep._memory import views_of
from tensorkeep._safe_open import load_all, load_bytes
from tensorkeep._saving import to_bytes, to_file
from tensorkeep._typing import Backend, BytesLike, Metadata, Target

if TYPE_CHECKING:
    from tensorkeep._lazy_tensor import LazyTensor

__all__ = [
    "TensorSpec",
    "deserialize",
    "load",
    "load_file",
    "safe_open",
    "save",
    "save_file",
    "serialize",
    "serialize_file",
]


def save(
    tensor_dict: Mapping[str, "Array | LazyTensor"],
    metadata: Metadata = None,
    *,
    checksum: bool = False,
) -> bytes:
    """Return the bytes of a safetensors file. Arrays may have any layout and byte order."""
    return to_bytes(views_of(tensor_dict, _arrays.view_of), metadata, checksum)


def save_file(
    tensor_dict: Mapping[str, "Array | LazyTensor"],
    filename: Target,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Write a safetensors file atomically. `durable=False` skips the flush to the device."""
    to_file(views_of(tensor_dict, _arrays.view_of), filename, metadata, durable, checksum)


def load(
    data: BytesLike, *, dtype: npt.DTypeLike | None = None, verify: bool = False
) -> dict[str, Array]:
    """Return copies of the arrays in the bytes of a safetensors file."""
    return load_bytes(data, "np", "cpu", _arrays.cast_target(dtype), verify)


def load_file(
    filename: Target,
    *,
    backend: Backend = None,
    dtype: npt.DTypeLike | None = None,
    verify: bool = False,
) -> dict[str, Array]:
    """Return every array of a file; `safe_open` describes `backend`.

    `dtype` casts the F64, F32, F16 and BF16 arrays as they are read, but not the scales of
    quantized weights.
    """
    return load_all(filename, "np", "cpu", backend, _arrays.cast_target(dtype), verify)


_view_of = _arrays.view_of


def _adapter_for(device: str | int) -> _native.Adapter:
    require_cpu(device, "numpy")
    return _arrays.ADAPTER
