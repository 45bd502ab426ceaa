"""Any checkpoint as a mapping of lazy tensors."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tensorkeep import _dtypes
from tensorkeep._errors import SafetensorError
from tensorkeep._frameworks import adapter_for, materialize, parse_device
from tensorkeep._native import Catalog
from tensorkeep._safe_open import apply_advanced_index
from tensorkeep._typing import Source


class QuantizedWeight(NamedTuple):
    #: Such as "GPTQ 4-bit" or "Q4_K".
    scheme: str
    #: As in the float model.
    shape: tuple[int, ...]
    #: For each value, scales included.
    bits: float
    #: The names of the tensors that it is made of.
    parts: tuple[str, ...]


class LazyTensor:
    """A tensor that is not read yet. Index it as a NumPy array to read a part."""

    __module__ = "tensorkeep"
    __slots__ = ("_catalog", "_device", "_framework", "_index", "dtype", "name", "nbytes", "shape")

    def __init__(self, catalog: Catalog, name: str, framework: str, device: object) -> None:
        self._catalog, self._framework, self._device = catalog, framework, device
        self._index = catalog.index_of(name)
        dtype, shape, nbytes = catalog.describe(name)
        self.name = name
        #: The format's name for it, such as "BF16".
        self.dtype = dtype
        self.shape = tuple(shape)
        self.nbytes = nbytes

    def load(self, framework: str | None = None, device: object = None) -> Any:
        """Read the whole tensor, by default as `open` was asked to."""
        if device is None and framework in (None, self._framework):
            device = self._device
        adapter = adapter_for(framework or self._framework, device, current=True)
        return self._catalog.tensor(self._index, adapter)

    def numpy(self) -> Any:
        return self.load("np", "cpu")

    def torch(self) -> Any:
        return self.load("pt")

    def __getitem__(self, key: object) -> Any:
        adapter = adapter_for(self._framework, self._device, current=True)
        part = self._catalog.slice(self._index, key, adapter)
        return apply_advanced_index(self.load(), self.shape, key) if part is None else part

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"LazyTensor({self.name!r}, dtype={self.dtype!r}, shape={self.shape})"


class Checkpoint(Mapping[str, LazyTensor]):
    """What `open` returns. Names are in storage order, and tensors outlive `close`."""

    __module__ = "tensorkeep"

    def __init__(self, catalog: Catalog, framework: str, device: object) -> None:
        self._open_catalog: Catalog | None = catalog
        self._framework, self._device = framework, device
        #: Such as "safetensors".
        self.format = catalog.format()
        #: The files that hold the tensors.
        self.files = [os.fsdecode(name) for name in catalog.files()]
        #: What the files hold that is not among the tensors, and why.
        self.skipped = catalog.skipped()
        #: What unpickling would import that is not known to be harmless. None of it was imported.
        self.unsafe_imports = catalog.unsafe_imports()
        #: By their names in the float model. Empty after `dequantize`.
        self.quantized = {name: QuantizedWeight(*row) for name, row in catalog.quantized().items()}

    @property
    def _catalog(self) -> Catalog:
        catalog = self._open_catalog
        if catalog is None:
            raise SafetensorError("File is closed")
        return catalog

    def metadata(self) -> dict[str, str] | None:
        """Return the metadata. Where shards differ, the first has the say."""
        return self._catalog.metadata()

    def load(
        self,
        framework: str | None = None,
        device: object = None,
        *,
        dtype: object = None,
        names: Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """Read every tensor, or those in `names`, in parallel. `dtype` casts as in `load_file`."""
        if device is None and framework in (None, self._framework):
            device = self._device
        framework = framework or self._framework
        adapter_for(framework, device)
        place = parse_device(device, framework, current=True)
        cast_to = _dtypes.cast_target(dtype)
        names = [names] if isinstance(names, str) else names
        chosen = None if names is None else list(dict.fromkeys(names))
        return materialize(self._catalog, framework, place, cast_to, chosen)

    def hash(self) -> str:
        """Return a SHA-256 of the names, dtypes, shapes and values, as `tensorkeep hash` does."""
        return self._catalog.hash()

    def close(self) -> None:
        """Let go of the files. Each closes once no `LazyTensor` needs it."""
        self._open_catalog = None

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> LazyTensor:
        if name not in self:
            raise KeyError(name)
        return LazyTensor(self._catalog, name, self._framework, self._device)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._catalog

    def __iter__(self) -> Iterator[str]:
        return iter(self._catalog.keys())

    def __len__(self) -> int:
        return len(self._catalog)


def open_options(
    format: str | None = None,
    skip_unsupported: bool = False,
    max_bytes: int | str | None = None,
    dequantize: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    index: bool | None = None,
    verify: bool = False,
    variant: str | None = None,
) -> dict[str, Any]:
    for name, answer in (("header", header), ("index", index)):
        # To pandas, header=0 means that there is one.
        if answer is not None and not isinstance(answer, bool):
            raise TypeError(f"{name} must be True, False or None, not {answer!r}")
    size = None if max_bytes is None else str(max_bytes)
    return {
        "format": format or "",
        "skip_unsupported": bool(skip_unsupported),
        "max_bytes": size,
        "read_ahead": True,
        "dequantize": bool(dequantize),
        "separator": separator,
        "decimal": decimal,
        "header": header,
        "index": index,
        "verify": bool(verify),
        "variant": variant or "",
    }


def open(
    path: Source,
    framework: str = "np",
    device: object = "cpu",
    *,
    format: str | None = None,
    skip_unsupported: bool = False,
    max_bytes: int | str | None = None,
    dequantize: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    index: bool | None = None,
    verify: bool = False,
    variant: str | None = None,
) -> Checkpoint:
    """Open a file of any format, a shard index, a list of shards, a folder or a file object.

    Only the catalog is read, and no code is run. `framework` and `device` say what the tensors
    become when they are read. The other options are those of the command line.
    """
    adapter_for(framework, device)
    options = open_options(
        format,
        skip_unsupported,
        max_bytes,
        dequantize,
        separator,
        decimal,
        header,
        index,
        verify,
        variant,
    )
    catalog = Catalog.open(path, options)
    return Checkpoint(catalog, framework, device)
