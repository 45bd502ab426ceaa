"""Save and load Paddle tensors. This module stands in for `safetensors.paddle`."""

from tensorkeep._frameworks import require

require("paddle", "paddlepaddle")

import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import paddle
from paddle.utils.dlpack import from_dlpack

from tensorkeep import _dtypes, _native, safe_open
from tensorkeep._errors import not_a, unsavable
from tensorkeep._memory import View, views_of
from tensorkeep._safe_open import load_all, load_bytes
from tensorkeep._saving import to_bytes, to_file
from tensorkeep._typing import Backend, BytesLike, Metadata, Target

if TYPE_CHECKING:
    from tensorkeep._lazy_tensor import LazyTensor

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]

# Paddle names the wider unsigned types, but has no kernels for them and takes U16 for bfloat16.
_DTYPES = {
    code: getattr(paddle, name)
    for code, name in _dtypes.NAMES.items()
    if hasattr(paddle, name) and code not in ("U16", "U32", "U64")
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def _converter_for(place: str, code: str) -> Callable[[Any], paddle.Tensor] | None:
    if code not in _DTYPES:
        return None

    def convert(capsule: Any) -> paddle.Tensor:
        tensor = from_dlpack(capsule)
        # FP8 arrives as bytes.
        if tensor.dtype != _DTYPES[code]:
            tensor = tensor.view(_DTYPES[code])
        return tensor if place == "cpu" else tensor.to(place)

    return convert


@functools.cache
def _adapter_for(device: str | int) -> _native.Adapter:
    place = f"gpu:{device}" if isinstance(device, int) else device.replace("cuda", "gpu")
    converter_for = functools.partial(_converter_for, place)
    return _native.Adapter(
        converter_for, dlpack=True, alignment=8, max_rank=9, copies=place != "cpu"
    )


def _view_of(name: str, tensor: paddle.Tensor) -> View:
    if not isinstance(tensor, paddle.Tensor):
        raise not_a("paddle.Tensor", name, tensor)
    if tensor.dtype not in _CODES:
        raise _dtypes.unknown(_dtypes.name_of(tensor.dtype), name)
    shape = list(tensor.shape)
    if not tensor.is_dense() or (math.prod(shape) and not tensor._is_initialized()):
        raise unsavable(name, "is sparse, distributed or has no data. Save a dense tensor")
    if not tensor.place.is_cpu_place():
        tensor = tensor.cpu()
    size = tensor.element_size()
    strides = None if tensor.is_contiguous() else [step * size for step in tensor.strides]
    address = tensor.data_ptr() or 0
    return View(tensor, _CODES[tensor.dtype], shape, address, math.prod(shape) * size, strides)


def save(
    tensors: Mapping[str, "paddle.Tensor | LazyTensor"],
    metadata: Metadata = None,
    *,
    checksum: bool = False,
) -> bytes:
    """Return the bytes of a safetensors file."""
    return to_bytes(views_of(tensors, _view_of), metadata, checksum)


def save_file(
    tensors: Mapping[str, "paddle.Tensor | LazyTensor"],
    filename: Target,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Write a safetensors file atomically. `durable=False` skips the flush to the device."""
    to_file(views_of(tensors, _view_of), filename, metadata, durable, checksum)


def load(
    data: BytesLike, device: object = "cpu", *, dtype: object = None, verify: bool = False
) -> dict[str, paddle.Tensor]:
    """Return copies of the tensors in the bytes of a safetensors file."""
    return load_bytes(data, "paddle", device, dtype, verify)


def load_file(
    filename: Target,
    device: object = "cpu",
    *,
    backend: Backend = None,
    dtype: object = None,
    verify: bool = False,
) -> dict[str, paddle.Tensor]:
    """Return all the tensors of a file. `dtype` casts the wide floats as they are read."""
    return load_all(filename, "paddle", device, backend, dtype, verify)
