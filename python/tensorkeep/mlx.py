"""Save and load MLX arrays. This module stands in for `safetensors.mlx`."""

from tensorkeep._frameworks import require, require_cpu

require("mlx.core", "'mlx[cpu]'")

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import ml_dtypes
import mlx.core as mx
import numpy as np

from tensorkeep import _arrays, _native, safe_open
from tensorkeep._errors import not_a
from tensorkeep._memory import View, views_of
from tensorkeep._safe_open import load_all, load_bytes
from tensorkeep._saving import to_bytes, to_file
from tensorkeep._typing import Backend, BytesLike, Metadata, Target

if TYPE_CHECKING:
    from tensorkeep._lazy_tensor import LazyTensor

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]


def _converter_for(code: str) -> Callable[[list[int], Any], mx.array] | None:
    dtype = _arrays.dtype_of(code)
    own = None if dtype is None else getattr(mx, "bool_" if code == "BOOL" else dtype.name, None)
    if own is None:
        return None
    if code == "BF16":
        return lambda shape, buffer: mx.array(np.ndarray(shape, np.uint16, buffer)).view(own)
    # Unless it is told the dtype, MLX narrows float64.
    return lambda shape, buffer: mx.array(np.ndarray(shape, dtype, buffer), dtype=own)


_ADAPTER = _native.Adapter(_converter_for, alignment=8, max_rank=_arrays.MAX_RANK, copies=True)


def _adapter_for(device: str | int) -> _native.Adapter:
    require_cpu(device, "mlx")
    return _ADAPTER


def _view_of(name: str, array: mx.array) -> View:
    if isinstance(array, np.ndarray | np.generic):
        return _arrays.view_of(name, np.asarray(array))
    if not isinstance(array, mx.array):
        raise not_a("mx.array", name, array)
    if array.dtype == mx.bfloat16:
        bits = np.asarray(array.view(mx.uint16))
        return _arrays.view_of(name, bits.view(ml_dtypes.bfloat16))
    return _arrays.view_of(name, np.asarray(array))


def save(
    tensors: Mapping[str, "mx.array | LazyTensor"],
    metadata: Metadata = None,
    *,
    checksum: bool = False,
) -> bytes:
    """Return the bytes of a safetensors file."""
    return to_bytes(views_of(tensors, _view_of), metadata, checksum)


def save_file(
    tensors: Mapping[str, "mx.array | LazyTensor"],
    filename: Target,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Write a safetensors file atomically. `durable=False` skips the flush to the device."""
    to_file(views_of(tensors, _view_of), filename, metadata, durable, checksum)


def load(data: BytesLike, *, dtype: object = None, verify: bool = False) -> dict[str, mx.array]:
    """Return copies of the arrays in the bytes of a safetensors file."""
    return load_bytes(data, "mlx", "cpu", dtype, verify)


def load_file(
    filename: Target, *, backend: Backend = None, dtype: object = None, verify: bool = False
) -> dict[str, mx.array]:
    """Return all the arrays of a file. `dtype` casts the wide floats as they are read."""
    return load_all(filename, "mlx", "cpu", backend, dtype, verify)
