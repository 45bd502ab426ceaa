"""Save and load TensorFlow tensors. This module stands in for `safetensors.tensorflow`."""

from tensorkeep._frameworks import require, require_cpu

require("tensorflow", "tensorflow")

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tensorkeep import _arrays, _native, safe_open
from tensorkeep._errors import not_a, unsavable
from tensorkeep._memory import View, views_of
from tensorkeep._safe_open import load_all, load_bytes
from tensorkeep._saving import to_bytes, to_file
from tensorkeep._typing import Backend, BytesLike, Metadata, Target

if TYPE_CHECKING:
    from tensorkeep._lazy_tensor import LazyTensor

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]


def _from_bytes(capsule: Any, dtype: np.dtype[Any], in_pairs: bool) -> tf.Tensor:
    """TensorFlow's DLPack has no FP8 or FP4, so these take a copy through NumPy."""
    codes = np.asarray(tf.experimental.dlpack.from_dlpack(capsule))
    if in_pairs:
        shape = (*codes.shape[:-1], 2 * codes.shape[-1])
        codes = np.stack([codes & 0x0F, codes >> 4], axis=-1).reshape(shape)
    with tf.device("CPU"):
        return tf.convert_to_tensor(codes.view(dtype))


def _converter_for(code: str) -> Callable[[Any], tf.Tensor] | None:
    dtype = _arrays.dtype_of(code)
    if dtype is None:
        return None
    if code != "F4" and not code.startswith("F8_"):
        convert: Callable[[Any], tf.Tensor] = tf.experimental.dlpack.from_dlpack
        return convert
    if not hasattr(tf.dtypes.experimental, dtype.name):
        return None
    return lambda capsule: _from_bytes(capsule, dtype, code == "F4")


# TensorFlow aborts the process on memory that is aligned less.
_ADAPTER = _native.Adapter(_converter_for, dlpack=True, alignment=64, max_rank=_arrays.MAX_RANK)


def _adapter_for(device: str | int) -> _native.Adapter:
    require_cpu(device, "tensorflow")
    return _ADAPTER


def _view_of(name: str, tensor: tf.Tensor) -> View:
    if isinstance(tensor, tf.Variable) or hasattr(type(tensor), "__tf_tensor__"):
        tensor = tf.convert_to_tensor(tensor)
    if not isinstance(tensor, tf.Tensor):
        raise not_a("tf.Tensor", name, tensor)
    if not hasattr(tensor, "numpy"):
        raise unsavable(name, "is symbolic. Save it outside `tf.function`")
    # `asarray` takes no copy, but fails on a bf16 scalar.
    return _arrays.view_of(name, np.asarray(tensor if tensor.shape.rank else tensor.numpy()))


def save(
    tensors: Mapping[str, "tf.Tensor | LazyTensor"],
    metadata: Metadata = None,
    *,
    checksum: bool = False,
) -> bytes:
    """Return the bytes of a safetensors file."""
    return to_bytes(views_of(tensors, _view_of), metadata, checksum)


def save_file(
    tensors: Mapping[str, "tf.Tensor | LazyTensor"],
    filename: Target,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Write a safetensors file atomically. `durable=False` skips the flush to the device."""
    to_file(views_of(tensors, _view_of), filename, metadata, durable, checksum)


def load(data: BytesLike, *, dtype: object = None, verify: bool = False) -> dict[str, tf.Tensor]:
    """Return copies of the tensors in the bytes of a safetensors file."""
    return load_bytes(data, "tf", "cpu", dtype, verify)


def load_file(
    filename: Target, *, backend: Backend = None, dtype: object = None, verify: bool = False
) -> dict[str, tf.Tensor]:
    """Return all the tensors of a file. `dtype` casts the wide floats as they are read."""
    return load_all(filename, "tf", "cpu", backend, dtype, verify)
