"""Save and load JAX arrays. This module stands in for `safetensors.flax`."""

from tensorkeep._frameworks import require, require_cpu

require("jax", "jax")

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from tensorkeep import _arrays, _native, safe_open
from tensorkeep._errors import not_a, unsavable
from tensorkeep._memory import View, views_of
from tensorkeep._safe_open import load_all, load_bytes
from tensorkeep._saving import to_bytes, to_file
from tensorkeep._typing import Backend, BytesLike, Metadata, Target

if TYPE_CHECKING:
    from tensorkeep._lazy_tensor import LazyTensor
from tensorkeep.flax._state import load_state, save_state

__all__ = ["load", "load_file", "load_state", "safe_open", "save", "save_file", "save_state"]


def _converter_for(code: str) -> Callable[[list[int], Any], jax.Array] | None:
    dtype = _arrays.dtype_of(code)
    if dtype is None:
        return None

    def convert(shape: list[int], buffer: Any) -> jax.Array:
        array: jax.Array = jax.device_put(np.ndarray(shape, dtype, buffer))
        if array.dtype != dtype:
            warnings.warn(
                f"JAX narrows {dtype} tensors to {array.dtype}, which can change their values. "
                'To keep them, call `jax.config.update("jax_enable_x64", True)` first',
                stacklevel=5,
            )
        return array

    return convert


# On the CPU, JAX keeps memory that is aligned so, and copies any other.
_ADAPTER = _native.Adapter(_converter_for, alignment=64, max_rank=_arrays.MAX_RANK, copies=True)


def _adapter_for(device: str | int) -> _native.Adapter:
    require_cpu(device, "flax")
    return _ADAPTER


def _view_of(name: str, array: jax.Array) -> View:
    if not isinstance(array, jax.Array | np.ndarray | np.generic):
        raise not_a("jax.Array", name, array)
    try:
        on_host = np.asarray(array)
    except (TypeError, RuntimeError) as error:  # traced, donated, or a typed random key
        raise unsavable(name, f"has no data that can be saved: {error}") from error
    return _arrays.view_of(name, on_host)


def save(
    tensors: Mapping[str, "jax.Array | LazyTensor"],
    metadata: Metadata = None,
    *,
    checksum: bool = False,
) -> bytes:
    """Return the bytes of a safetensors file."""
    return to_bytes(views_of(tensors, _view_of), metadata, checksum)


def save_file(
    tensors: Mapping[str, "jax.Array | LazyTensor"],
    filename: Target,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Write a safetensors file atomically. `durable=False` skips the flush to the device."""
    to_file(views_of(tensors, _view_of), filename, metadata, durable, checksum)


def load(data: BytesLike, *, dtype: object = None, verify: bool = False) -> dict[str, jax.Array]:
    """Return copies of the arrays in the bytes of a safetensors file."""
    return load_bytes(data, "flax", "cpu", dtype, verify)


def load_file(
    filename: Target, *, backend: Backend = None, dtype: object = None, verify: bool = False
) -> dict[str, jax.Array]:
    """Return all the arrays of a file. `dtype` casts the wide floats as they are read."""
    return load_all(filename, "flax", "cpu", backend, dtype, verify)
