"""NumPy's dtypes and generators, and arrays that safetensors has no dtype for.

NumPy's own `__setstate__` methods trust their input, so each value is made by a checked call.
"""

import functools
import math
import re
from typing import Any

import ml_dtypes
import numpy as np
from numpy import ma, random

from tensorkeep._state.format import Builder, UnbuildableError, require, sequence_of, shape_of
from tensorkeep._state.names import dotted, name_of

_BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (random.MT19937, random.PCG64, random.PCG64DXSM, random.Philox, random.SFC64)
}
_ALIGNED_FLAG = 0x80
_MOST_POOL_WORDS = 1024
# Of one record that holds objects, which the file need not spell out.
_MOST_ITEM_BYTES = 1024


def _text(value: str | bytes) -> str:
    return value.decode("ascii") if isinstance(value, bytes) else value


def _record_dtype(names: Any, fields: Any, size: int, flags: int) -> Any:
    names = sequence_of(names, "its names")
    layout: Any = {
        "names": names,
        "formats": [fields[name][0] for name in names],
        "offsets": [fields[name][1] for name in names],
        "titles": [fields[name][2] if len(fields[name]) > 2 else None for name in names],
        "itemsize": size,
    }
    require(all(isinstance(each, np.dtype) for each in layout["formats"]), "a field has no dtype")
    return np.dtype(layout, align=bool(flags & _ALIGNED_FLAG))


def _dtype(state: Any, code: Any, _align: object = False, _copy: object = True) -> Any:
    if not (isinstance(code, type) and issubclass(code, np.generic)):
        code = _text(code)
        require(re.fullmatch("[A-Za-z][0-9]*", code), "its code is not that of a dtype")
    if state is None:
        return np.dtype(code)
    _, order, subarray, names, fields, size, _, flags, *rest = state
    metadata: Any = rest[0] if rest else None
    if names is not None:
        dtype = _record_dtype(names, fields, size, flags)
        dtype = np.dtype((np.record, dtype)) if code is np.record else dtype
    elif subarray is not None:
        require(isinstance(subarray[0], np.dtype), "its elements have no dtype")
        dtype = np.dtype((subarray[0], tuple(shape_of(subarray[1]))))
    else:
        if code in ("M8", "m8"):
            metadata, (unit, count, *_) = metadata[0], sequence_of(metadata[1], "its unit")
            code = code if _text(unit) == "generic" else f"{code}[{count}{_text(unit)}]"
        dtype = np.dtype(code)
        if dtype.byteorder != "|" and np.dtype(f"{order}i2") != np.dtype("i2"):
            dtype = dtype.newbyteorder("S")
    return np.dtype(dtype, metadata=metadata) if metadata else dtype


def _from_bytes(data: Any, dtype: np.dtype[Any], shape: Any, order: Any = "C") -> Any:
    require(isinstance(dtype, np.dtype) and not dtype.hasobject, "its dtype cannot hold bytes")
    if isinstance(data, str):  # Python 2's, which happened to be UTF-8
        data = data.encode()
    require(isinstance(data, bytes | bytearray), "its values are not bytes")
    require(len(data) == math.prod(shape) * dtype.itemsize, "its size does not fit its shape")
    return np.ndarray(shape, dtype, bytearray(data), order=order)


def _from_objects(values: list[Any], dtype: np.dtype[Any], shape: Any) -> Any:
    require(len(values) == math.prod(shape), "its values do not fit its shape")
    require(dtype.hasobject, "its values are not bytes")
    if dtype.itemsize > _MOST_ITEM_BYTES:
        raise UnbuildableError
    array = np.empty(len(values), dtype)
    for index, value in enumerate(values):
        array[index] = value
    return array.reshape(shape)


def _array(state: Any, kind: type, *_placeholder: object) -> object:
    require(isinstance(kind, type) and issubclass(kind, np.ndarray), "its class is not an array's")
    shape, dtype, is_fortran, data = state[-4:]
    require(isinstance(dtype, np.dtype), "it has no dtype")
    shape = shape_of(shape)
    if type(data) is list:
        array = _from_objects(data, dtype, shape)
    else:
        array = _from_bytes(data, dtype, shape, "F" if is_fortran else "C")
    return array if kind in (np.ndarray, np.memmap) else array.view(kind)


def _masked_array(state: Any, kind: type, base: type, *_placeholder: object) -> object:
    require(isinstance(kind, type) and issubclass(kind, ma.MaskedArray), "its class has no mask")
    _, shape, dtype, is_fortran, data, mask, fill_value = state
    values = _array((shape, dtype, is_fortran, data), base)
    hidden = _array((shape, ma.make_mask_descr(dtype), is_fortran, mask), np.ndarray)
    require(isinstance(fill_value, np.ndarray | np.generic | None), "it has a wrong fill value")
    return kind(values, mask=hidden, fill_value=fill_value)


def _buffer_array(data: object, dtype: Any, shape: Any, order: str, axes: Any = None) -> object:
    if order == "K":
        return _from_bytes(data, dtype, shape_of(shape)).transpose(shape_of(axes))
    return _from_bytes(data, dtype, shape_of(shape), order)


def _scalar(dtype: np.dtype[Any], data: object = b"") -> object:
    if isinstance(dtype, np.dtype) and dtype.hasobject:
        raise UnbuildableError
    return _from_bytes(data, dtype, ())[()]


def _seed_sequence(state: Any, *_identity: object) -> random.SeedSequence:
    entropy, spawned, _pool, pool_size, spawn_key = state[:5]
    require(pool_size <= _MOST_POOL_WORDS, "its pool is too large")
    words = [entropy] if isinstance(entropy, int | np.integer | np.ndarray) else entropy
    words = sequence_of(words, "its seed") + sequence_of(spawn_key, "its key")
    require(
        all(isinstance(each, int | np.integer | np.ndarray) for each in words),
        "its seed is not numbers",
    )
    return random.SeedSequence(
        entropy, spawn_key=spawn_key, pool_size=pool_size, n_children_spawned=spawned
    )


def _checked(state: Any) -> Any:
    """NumPy indexes its buffers with these positions as they are."""
    require(type(state) is dict and type(state["state"]) is dict, "its state is not a dict")
    require(0 <= state["state"].get("pos", 0) <= 624, "its position is outside its key")
    require(0 <= state.get("buffer_pos", 0) <= 4, "its position is outside its buffer")
    return state


def _bit_generator(state: Any, kind: Any = "MT19937") -> Any:
    name = kind if isinstance(kind, str) else kind.__name__
    if name not in _BIT_GENERATORS:
        raise UnbuildableError
    state, seed = state if type(state) is tuple else (state, None)
    generator: Any = _BIT_GENERATORS[name](seed if type(seed) is random.SeedSequence else None)
    if state is not None:
        generator.state = _checked(state)
    return generator


def _generator(kind: type, state: Any, bits: Any = "MT19937", _make_bits: object = None) -> object:
    """NumPy 1 gives the bit generator's name, and NumPy 2 the bit generator."""
    generator = kind(bits if isinstance(bits, random.BitGenerator) else _bit_generator(None, bits))
    if kind is random.RandomState:
        generator.set_state(_checked(state))
    elif state is not None:
        generator.bit_generator.state = _checked(state)
    return generator


_WITH_STATE = {
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": _array,
    "numpy.ma.core._mareconstruct": _masked_array,
    "numpy.random.bit_generator.__pyx_unpickle_SeedSequence": _seed_sequence,
    "numpy.random._pickle.__bit_generator_ctor": _bit_generator,
    "numpy.random._pickle.__generator_ctor": functools.partial(_generator, random.Generator),
    "numpy.random._pickle.__randomstate_ctor": functools.partial(_generator, random.RandomState),
}
BUILDERS: dict[str, Builder] = {
    **{name: Builder(make, takes_state=True) for name, make in _WITH_STATE.items()},  # type: ignore[arg-type]
    "numpy._core.multiarray.scalar": Builder(_scalar),
    "numpy._core.numeric._frombuffer": Builder(_buffer_array),
}

_SCALAR_TYPES = [
    each
    for each in (*np.sctypeDict.values(), *vars(ml_dtypes).values())
    if isinstance(each, type) and issubclass(each, np.generic)
]
_ARRAYS = (np.ndarray, np.memmap, np.matrix, np.recarray, np.record, ma.MaskedArray)
_CLASSES = (*_SCALAR_TYPES, *_ARRAYS, *_BIT_GENERATORS.values(), random.SeedSequence, np.dtype)
CONSTANTS: dict[str, object] = {
    **{dotted(name_of(kind)): kind for kind in _CLASSES},
    **dict.fromkeys(("numpy.ma.core.MaskedArray", "numpy.ma.MaskedArray"), ma.MaskedArray),
    **dict.fromkeys(("numpy.recarray", "numpy.rec.recarray"), np.recarray),
    **dict.fromkeys(("numpy.bool", "numpy.bool_"), np.bool_),
    "numpy.random._pickle.__bit_generator_ctor": vars(random._pickle)["__bit_generator_ctor"],  # type: ignore[attr-defined]
}
