"""Conversions between NumPy arrays and the native library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tensorkeep import _dtypes, _native
from tensorkeep._errors import SafetensorError, not_a, unsavable
from tensorkeep._memory import View

Array: TypeAlias = npt.NDArray[Any]

_F4_NAME = "float4_e2m1fn"


def dtype_of(code: str) -> np.dtype[Any] | None:
    """Return the dtype that holds a header's dtype. F4 takes a byte for each value."""
    name = _F4_NAME if code == "F4" else _dtypes.NAMES.get(code)
    if name is None:
        return None
    if code in ("BF16", "F4") or code.startswith("F8_"):
        import ml_dtypes  # noqa: PLC0415  # slow to load, and most files do without

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(name)


def converter_for(code: str) -> Callable[[list[int], Any], Array] | None:
    dtype = dtype_of(code)
    if dtype is None:
        return None
    return lambda shape, buffer: np.ndarray(shape, dtype, buffer)


MAX_RANK = 64 if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else 32
ADAPTER = _native.Adapter(converter_for, max_rank=MAX_RANK)


def cast_target(dtype: npt.DTypeLike | None) -> str | None:
    if dtype is None:
        return None
    if isinstance(dtype, str) and (dtype in _dtypes.NAMES or dtype in _dtypes.CODES):
        return _dtypes.cast_target(dtype)
    resolved = np.dtype(dtype)
    return _dtypes.cast_target(resolved.name if resolved.isnative else resolved.str)


def is_storable(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _dtypes.CODES or dtype.name == _F4_NAME


def _packed_f4(name: str, array: Array) -> View:
    if array.size % 2:
        raise SafetensorError(
            f"tensor {name!r} has {array.size} F4 values, and the format stores them in pairs"
        )
    codes = array.reshape(-1).view(np.uint8)
    pairs = (codes[0::2] & 0x0F) | (codes[1::2] << 4)
    return View(pairs, "F4", array.shape, pairs.ctypes.data, pairs.nbytes)


def view_of(name: str, array: Array) -> View:
    if isinstance(array, np.generic):
        array = np.asarray(array)
    if not isinstance(array, np.ndarray):
        raise not_a("numpy.ndarray", name, array)
    if hasattr(array, "mask") and np.ma.is_masked(array):
        raise unsavable(name, "has masked values, which the format lacks. Use `.filled()`")
    dtype_name = array.dtype.name
    if dtype_name == _F4_NAME:
        return _packed_f4(name, np.asarray(array))
    if dtype_name not in _dtypes.CODES:
        raise _dtypes.unknown(dtype_name, name)
    big_endian = array.dtype.byteorder == ">"
    strides = None if array.flags.c_contiguous and not big_endian else array.strides
    code = _dtypes.CODES[dtype_name]
    return View(array, code, array.shape, array.ctypes.data, array.nbytes, strides, big_endian)
