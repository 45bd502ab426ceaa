"""Writing a file one tensor at a time."""

from __future__ import annotations

from _thread import RLock

from tensorkeep import _dtypes, _native
from tensorkeep._frameworks import view_of_any
from tensorkeep._memory import views_of
from tensorkeep._saving import with_checksums

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from typing_extensions import Self

    from tensorkeep._typing import Metadata, Target


def _declare(name: str, declared: tuple[object, Sequence[int]]) -> tuple[str, str, list[int]]:
    try:
        dtype, shape = declared
        sizes = [size.__index__() for size in shape]
    except (TypeError, ValueError, AttributeError):
        raise TypeError(f"tensor {name!r} must be declared as (dtype, shape)") from None
    if not all(0 <= size < 1 << 64 for size in sizes):
        raise ValueError(f"tensor {name!r} cannot have the shape {sizes}")
    dtype_name = _dtypes.name_of(dtype)
    if dtype_name == _dtypes.NAMES["F4"] and sizes:
        sizes[-1] *= 2
    code = _dtypes.code_of(dtype_name)
    if code is None:
        raise _dtypes.unknown(dtype_name, name)
    return name, code, sizes


class Writer:
    """Write a safetensors file from tensors that come one at a time, in any order.

    `tensors` maps each name to its `(dtype, shape)`. The file appears when the writer is closed
    with every tensor written. After any error there is none, and an older file is untouched.
    """

    __module__ = "tensorkeep"

    def __init__(
        self,
        filename: Target,
        tensors: Mapping[str, tuple[object, Sequence[int]]],
        metadata: Metadata = None,
        *,
        durable: bool = True,
        checksum: bool = False,
    ) -> None:
        declared = [_declare(name, entry) for name, entry in tensors.items()]
        metadata = with_checksums(metadata, checksum)
        self._lock = RLock()
        self._finished = False
        self._writer = _native.StreamWriter(filename, declared, metadata, bool(durable))

    def remaining(self) -> list[str]:
        """Return the names still to be written, in the order that a pipe needs them."""
        with self._lock:
            return self._writer.remaining()

    def write(self, name: str, tensor: object) -> None:
        """Write a tensor of any framework, a lazy one or a `TensorSpec`. It may then be freed."""
        with self._lock:
            try:
                self._writer.write(name, views_of({name: tensor}, view_of_any)[name])
            except BaseException:
                self._writer.abandon()
                raise

    def close(self) -> None:
        """Put the file in place. It is an error if a tensor is missing, or a write failed."""
        with self._lock:
            if not self._finished:
                self._writer.commit()
                self._finished = True

    def abort(self) -> None:
        """Give up, and leave no file."""
        with self._lock:
            self._writer.abandon()
            self._finished = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: object, _exc_value: object, _traceback: object) -> None:
        if exc_type is None:
            self.close()
        else:
            self.abort()
