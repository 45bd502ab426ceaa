"""Lazy access to one safetensors file."""

from __future__ import annotations

from tensorkeep import _dtypes, _native
from tensorkeep._errors import SafetensorError, SliceError
from tensorkeep._frameworks import (
    TORCH_NAMES,
    adapter_for,
    backend_for,
    materialize,
    parse_device,
    uploader_for,
)
from tensorkeep._native import Catalog
from tensorkeep._prefetch import PrefetchLoader
from tensorkeep._tensor_meta import TensorMeta

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from typing_extensions import Self

    from tensorkeep._frameworks import Uploader
    from tensorkeep._native import Adapter
    from tensorkeep._prefetch import Plan
    from tensorkeep._typing import Backend, BytesLike, Target


def check_backend(backend: Backend) -> None:
    if backend is not None and not isinstance(backend, str):
        raise TypeError(f"backend must be 'mmap', 'pread' or None, not {backend!r}")
    if backend not in (None, "mmap", "pread"):
        raise SafetensorError(f'backend "{backend}" is invalid (expected one of: "mmap", "pread")')


def _open_file(filename: Target, framework: str, backend: Backend, verify: bool) -> Catalog:
    if backend is not None:
        check_backend(backend)
    backend = backend_for(framework, backend)
    return Catalog.open_file(filename, None if backend is None else backend == "mmap", bool(verify))


def load_all(
    filename: Target, framework: str, device: object, backend: Backend, dtype: object, verify: bool
) -> dict[str, Any]:
    """`load_file`, for any framework."""
    place, cast_to = parse_device(device, framework), _dtypes.cast_target(dtype)
    return materialize(_open_file(filename, framework, backend, verify), framework, place, cast_to)


def load_bytes(
    data: BytesLike, framework: str, device: object, dtype: object, verify: bool
) -> dict[str, Any]:
    """`load`, for any framework."""
    place, cast_to = parse_device(device, framework), _dtypes.cast_target(dtype)
    return materialize(Catalog.from_bytes(data, bool(verify)), framework, place, cast_to)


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

    __module__ = "tensorkeep"
    __slots__ = ("_adapter", "_catalog", "_index", "_upload")

    def __init__(
        self, catalog: Catalog, index: int, adapter: Adapter, upload: Uploader | None = None
    ) -> None:
        self._catalog = catalog
        self._index = index
        self._adapter = adapter
        self._upload = upload

    def get_shape(self) -> list[int]:
        return self._catalog.shape(self._index)

    def get_dtype(self) -> str:
        """Return the header's name for the dtype, such as "F32"."""
        return self._catalog.dtype(self._index)

    def __getitem__(self, key: object) -> Any:
        part = self._upload(self._catalog, self._index, key) if self._upload else None
        if part is None:
            part = self._catalog.slice(self._index, key, self._adapter)
        if part is None:
            return apply_advanced_index(self._whole(), self.get_shape(), key)
        return part

    def _whole(self) -> Any:
        whole = self._upload(self._catalog, self._index, ...) if self._upload else None
        return self._catalog.tensor(self._index, self._adapter) if whole is None else whole

    def _read_to(self, device: Any, dtype: Any = None) -> Any:
        """Return the whole as a torch tensor on a GPU, or None if that device has no ring."""
        from tensorkeep.torch._uploads import upload  # noqa: PLC0415

        return upload(device, self._catalog, self._index, ..., dtype)


class safe_open:  # noqa: N801
    """Open a safetensors file, validate its header, and give tensors on request.

    `framework` is "pt", "np", "tf", "flax", "mlx" or "paddle". `backend="mmap"` gives views of the
    file with no copy, and `backend="pread"` gives memory of their own. With neither, files are
    mapped, but read for TensorFlow and JAX. Tensors and slices stay valid after the file is closed.
    A handle that is asked for one whole tensor after another reads ahead.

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
        self._framework, self._device = framework, device
        self._upload = uploader_for(framework, device)
        self._open_catalog: Catalog | None = _open_file(filename, framework, backend, verify)

    @property
    def _catalog(self) -> Catalog:
        catalog = self._open_catalog
        if catalog is None:
            raise SafetensorError("File is closed")
        return catalog

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _exc_type: object, _exc_value: object, _traceback: object) -> None:
        catalog, self._open_catalog = self._open_catalog, None
        if catalog is not None:
            catalog.stop_reading_ahead()
        if _exc_type is not None:
            _native.release_pinned_memory()

    def metadata(self) -> dict[str, str] | None:
        """Return the header's metadata, or None if it has none."""
        return self._catalog.metadata()

    def keys(self) -> list[str]:
        """Return the tensors' names, sorted."""
        return self._catalog.keys(by_name=True)

    def offset_keys(self) -> list[str]:
        """Return the tensors' names in the order of their data."""
        return self._catalog.keys(by_name=False)

    def get_tensor(self, name: str) -> Any:
        if self._upload:
            return self.get_slice(name)._whole()
        catalog = self._catalog
        return catalog.tensor(catalog.index_of(name), self._adapter)

    def get_tensor_meta(self, name: str) -> TensorMeta:
        """Return a tensor's entry in the header, and read no data."""
        catalog = self._catalog
        index = catalog.index_of(name)
        return TensorMeta(catalog.dtype(index), catalog.shape(index), catalog.data_offsets(index))

    def get_tensors(self) -> dict[str, Any]:
        """Return every tensor. This is faster than asking for each."""
        return materialize(
            self._catalog, self._framework, parse_device(self._device, self._framework)
        )

    def get_slice(self, name: str) -> PySafeSlice:
        catalog = self._catalog
        return PySafeSlice(catalog, catalog.index_of(name), self._adapter, self._upload)

    def prefetch(
        self, plan: Plan | None = None, *, device: object = None, threads: int | None = None
    ) -> PrefetchLoader:
        """Start reading torch tensors in the background, for this handle's device or another.

        `plan` maps each name to load to None, or to a slice of its rows; by default all are loaded.
        `threads` is the most that read, and by default suits the machine and the storage.
        """
        catalog = self._catalog
        if self._framework not in TORCH_NAMES:
            raise SafetensorError('prefetch is only compatible with framework="pt"')
        if threads is not None and not 0 <= threads < 1 << 31:
            raise OverflowError(f"threads must be a whole number from 0, not {threads}")
        place = parse_device(self._device if device is None else device)
        return PrefetchLoader(catalog, plan, place, 0 if threads is None else max(threads, 1))


class _safe_open_handle(safe_open):  # noqa: N801
    """`safe_open` for the path that a file object was opened with."""

    def __init__(
        self, f: Any, framework: str, device: object = "cpu", *, backend: Backend = None
    ) -> None:
        super().__init__(f.name, framework, device, backend=backend)
