"""Saving and loading with no framework: raw addresses in, raw bytes out."""

from __future__ import annotations

from tensorkeep import _dtypes, _native
from tensorkeep._errors import SafetensorError
from tensorkeep._memory import View, views_of
from tensorkeep._saving import to_bytes, to_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from tensorkeep._typing import BytesLike, Metadata, Target


def _unsigned(value: int, role: str) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{role} must be an integer, not {type(value).__name__}")
    number = value.__index__()
    if not 0 <= number < 1 << 64:
        raise OverflowError(f"{role} must fit in an unsigned 64-bit integer, and {number} does not")
    return number


class TensorSpec:
    """`data_len` row-major, little-endian bytes at the address `data_ptr`.

    The caller keeps that memory alive while it is being saved. `dtype` is a name such as
    "float32". For "float4_e2m1fn_x2", the last dimension of `shape` counts pairs.
    """

    __module__ = "tensorkeep"
    __slots__ = ("_view",)

    def __init__(self, *, dtype: str, shape: Sequence[int], data_ptr: int, data_len: int) -> None:
        if not isinstance(dtype, str):
            raise TypeError(f"dtype must be a name such as 'float32', not {dtype!r}")
        if dtype not in _dtypes.CODES:
            raise _dtypes.unknown(dtype)
        code = _dtypes.CODES[dtype]
        sizes = [_unsigned(size, "a dimension") for size in shape]
        if code == "F4" and sizes:
            sizes[-1] *= 2
            if sizes[-1] >= 1 << 64:
                raise SafetensorError("the last dimension of an F4 tensor overflows when doubled")
        self._view = View(
            None, code, sizes, _unsigned(data_ptr, "data_ptr"), _unsigned(data_len, "data_len")
        )

    @property
    def dtype(self) -> str:
        """The header's name for the dtype, such as "F32"."""
        return self._view.dtype

    @property
    def shape(self) -> list[int]:
        """The header's shape."""
        return list(self._view.shape)

    @property
    def data_ptr(self) -> int:
        return self._view.address

    @property
    def data_len(self) -> int:
        return self._view.nbytes

    def __repr__(self) -> str:
        return (
            f"TensorSpec(dtype={self.dtype!r}, shape={self.shape}, "
            f"data_ptr={self.data_ptr}, data_len={self.data_len})"
        )


def _view_of(name: str, spec: TensorSpec) -> View:
    if not isinstance(spec, TensorSpec):
        raise TypeError(f"tensor {name!r} must be a TensorSpec, not {type(spec).__name__}")
    return spec._view


def serialize(
    tensor_dict: Mapping[str, TensorSpec], metadata: Metadata = None, *, checksum: bool = False
) -> bytes:
    """Return the bytes of a safetensors file."""
    return to_bytes(views_of(tensor_dict, _view_of), metadata, checksum)


def serialize_file(
    tensor_dict: Mapping[str, TensorSpec],
    filename: Target,
    metadata: Metadata = None,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Write a safetensors file atomically. `durable=False` skips the flush to the device."""
    to_file(views_of(tensor_dict, _view_of), filename, metadata, durable, checksum)


def deserialize(bytes: BytesLike) -> list[tuple[str, dict[str, Any]]]:
    """Return `(name, {"shape": ..., "dtype": ..., "data": bytearray})` for each tensor."""
    catalog = _native.Catalog.from_bytes(bytes, False)
    return [
        (name, {"shape": catalog.shape(at), "dtype": catalog.dtype(at), "data": catalog.raw(at)})
        for at, name in enumerate(catalog.keys())
    ]
