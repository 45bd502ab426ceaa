"""Lazy access to one safetensors file."""

from __future__ import annotations

from tensorkeep import _dtypes
from tensorkeep._errors import SafetensorError, SliceError
from tensorkeep._frameworks import adapter_for, backend_for
from tensorkeep._native import Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from typing_extensions import Self

    from tensorkeep._native import Adapter
    from tensorkeep._typing import Backend, BytesLike, Target


def check_backend(backend: Backend) -> None:
    if backend is not None and not isinstance(backend, str):
        raise TypeError(f"backend must be 'mmap', 'pread' or None, not {backend!r}")
    if backend not in (None, "mmap", "pread"):
        raise SafetensorError(f'backend "{backend}" is invalid (expected one of: "mmap", "pread")')


def open_reader(filename: Target, backend: Backend, verify: bool) -> Reader:
    check_backend(backend)
    reader = Reader.open(filename, None if backend is None else backend == "mmap")
    return reader.verifying() if verify else reader


def bytes_reader(data: BytesLike, verify: bool) -> Reader:
    reader = Reader.from_bytes(data)
    return reader.verifying() if verify else reader


def load_all(
    filename: Target, framework: str, device: object, backend: Backend, dtype: object, verify: bool
) -> dict[str, Any]:
    """`load_file`, for any framework."""
    adapter = adapter_for(framework, device)
    cast_to = _dtypes.cast_target(dtype)
    return open_reader(filename, backend_for(framework, backend), verify).tensors(adapter, cast_to)


def apply_advanced_index(whole: Any, stored_shape: Sequence[int], key: object) -> Any:
    """Apply lists, arrays and masks, which is the framework's job."""
    if list(whole.shape) != list(stored_shape):
        raise SliceError("Error during slicing: packed F4 values take only integers and slices")
    try:
        return whole[key]
    except (IndexError, ValueError) as error:
        raise SliceError(f"Error during slicing: {error}") from error


class PySafeSlice:
    """A tensor that is not read yet. Index it as a NumPy array to read a part."""

    __slots__ = ("_adapter", "_index", "_reader")

    def __init__(self, reader: Reader, index: int, adapter: Adapter) -> None:
        self._reader = reader
        self._index = index
        self._adapter = adapter

    def get_shape(self) -> list[int]:
        return self._reader.shape(self._index)

    def get_dtype(self) -> str:
        """Return the header's name for the dtype, such as "F32"."""
        return self._reader.dtype(self._index)

    def __getitem__(self, key: object) -> Any:
        part = self._reader.slice(self._index, key, self._adapter)
        if part is not None:
            return part
        whole = self._reader.tensor(self._index, self._adapter)
        return apply_advanced_index(whole, self.get_shape(), key)


class safe_open:  # noqa: N801
    """Open a safetensors file, validate its header, and give tensors on request.

    `framework` is "pt", "np", "tf", "flax", "mlx" or "paddle". `backend="mmap"` gives views of the
    file with no copy, and `backend="pread"` gives memory of their own. With neither, files are
    mapped, but read for TensorFlow and JAX and on network or FUSE mounts. Tensors and slices stay
    valid after the file is closed.

    With `verify`, the file must have checksums, and each tensor is checked as it is read.
    """

    __module__ = "tensorkeep"

    def __init__(
        self,
        filename: Target,
        framework: str,
        device: object = "cpu",
        *,
        backend: Backend = None,
        verify: bool = False,
    ) -> None:
        self._adapter = adapter_for(framework, device)
        self._open_reader: Reader | None = open_reader(
            filename, backend_for(framework, backend), verify
        )

    @property
    def _reader(self) -> Reader:
        reader = self._open_reader
        if reader is None:
            raise SafetensorError("File is closed")
        return reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _exc_type: object, _exc_value: object, _traceback: object) -> None:
        self._open_reader = None

    def metadata(self) -> dict[str, str] | None:
        """Return the header's metadata, or None if it has none."""
        return self._reader.metadata()

    def keys(self) -> list[str]:
        """Return the tensors' names, sorted."""
        return self._reader.keys(by_name=True)

    def offset_keys(self) -> list[str]:
        """Return the tensors' names in the order of their data."""
        return self._reader.keys(by_name=False)

    def get_tensor(self, name: str) -> Any:
        reader = self._reader
        return reader.tensor(reader.index_of(name), self._adapter)

    def get_tensors(self) -> dict[str, Any]:
        """Return every tensor. This is faster than asking for each."""
        return self._reader.tensors(self._adapter, None)

    def get_slice(self, name: str) -> PySafeSlice:
        reader = self._reader
        return PySafeSlice(reader, reader.index_of(name), self._adapter)


class _safe_open_handle(safe_open):  # noqa: N801
    """`safe_open` for the path that a file object was opened with."""

    def __init__(
        self, f: Any, framework: str, device: object = "cpu", *, backend: Backend = None
    ) -> None:
        super().__init__(f.name, framework, device, backend=backend)
