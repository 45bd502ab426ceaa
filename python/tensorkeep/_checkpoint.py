"""Any checkpoint as a mapping of lazy tensors."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorkeep import _dtypes
from tensorkeep._errors import SafetensorError
from tensorkeep._frameworks import adapter_for, materialize, parse_device
from tensorkeep._lazy_tensor import LazyTensor, PackedPart, values_of
from tensorkeep._native import Catalog, Tensor, is_url, without_secrets
from tensorkeep._options import dtype_rules, globs, open_options, save_options
from tensorkeep._typing import Adapters, Metadata, Path, Source

if TYPE_CHECKING:
    from tensorkeep._report import ConvertReport

_LARGEST_CONFIG = 64 << 20


class QuantizedWeight(NamedTuple):
    #: Such as "GPTQ 4-bit" or "Q4_K".
    scheme: str
    #: As in the float model.
    shape: tuple[int, ...]
    #: For each value, scales included.
    bits: float
    #: The names of the tensors that it is made of.
    parts: tuple[str, ...]


class Checkpoint(Mapping[str, LazyTensor]):
    """What `open` returns. Names are in storage order, and tensors outlive `close`.

    It never changes. Each edit reads nothing and gives a new model, in which scales, tied names and
    the config have followed the weights.
    """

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
        #: The sums that `with_tensors` put in, by the identity of their values, so that a further
        #: sum can multiply them out.
        self._sums: dict[int, LazyTensor] = {}

    @property
    def _catalog(self) -> Catalog:
        catalog = self._open_catalog
        if catalog is None:
            raise SafetensorError("File is closed")
        return catalog

    @cached_property
    def _packed_parts(self) -> dict[str, PackedPart]:
        found: dict[str, PackedPart] = {}
        for parts in self._catalog.packed_weights():
            for name in parts:
                # A scale that several weights share needs none of them.
                is_shared = name in found and name != parts[0]
                found[name] = PackedPart(name, (name,) if is_shared else tuple(parts))
        return found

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

    def config(self, file: str = "config.json") -> dict[str, Any] | None:
        """Return a copy of the config as the edits have left it, or None if the model has none."""
        import json  # noqa: PLC0415  # slow to load, and most programs do without

        name = os.fsencode(file)
        if name not in self._catalog.other_files():
            return None
        text = self._catalog.read_other_file(name, _LARGEST_CONFIG)
        if text is None:
            raise SafetensorError(f"{file!r} is too large for a config")
        settings: dict[str, Any] = json.loads(text)
        return settings

    def select(
        self,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        *,
        root: str | None = None,
    ) -> Checkpoint:
        """Keep the names below `root`, without it, that match a glob of `include` and no `exclude`.

        With no `include`, everything is included.
        """
        return self._derive(self._catalog.select(root or "", globs(include), globs(exclude)))

    def rename(self, how: Mapping[str, str] | Callable[[str], str | None]) -> Checkpoint:
        """Rename by rules, as `convert` does, or by a function, whose None leaves a tensor out."""
        if callable(how):
            return self._derive(self._catalog.rename_with(how))
        return self._derive(self._catalog.rename(list(dict(how).items())))

    def cast(
        self, dtype: object = None, *, dtype_for: Mapping[str, object] | None = None
    ) -> Checkpoint:
        """Cast the floats, but not the scales of quantized weights. `dtype_for` maps globs."""
        if dtype is None and not dtype_for:
            raise TypeError("cast needs a dtype, such as 'bfloat16', or dtype_for")
        code = _dtypes.cast_target(dtype)
        return self._derive(self._catalog.cast_model(code, dtype_rules(dtype_for)))

    def dequantize(self) -> Checkpoint:
        """Put each quantized weight's floats in the place of its codes and scales."""
        return self._derive(self._catalog.dequantize())

    def to_torch_layout(self) -> Checkpoint:
        """Give ONNX, Keras, TensorFlow or Flax weights the names and orientation of PyTorch's.

        What cannot be placed stays as it is stored, with a warning.
        """
        result = self._derive(self._catalog.to_torch_layout())
        earlier = set(self._catalog.warnings())
        for warning in result._catalog.warnings():
            if warning not in earlier:
                warnings.warn(warning, stacklevel=2)
        return result

    def quantize(
        self,
        scheme: str,
        *,
        keep_float: str | Iterable[str] = (),
        dtype_for: Mapping[str, object] | None = None,
        quantize_only: str | Iterable[str] = (),
        imatrix: Path | None = None,
    ) -> Checkpoint:
        """Quantize to a scheme such as "fp8", or to a type of GGUF such as "Q4_K_M".

        The latter gives a model with GGUF's names, to be saved under a name that ends in ".gguf".
        """
        return self._derive(
            self._catalog.quantize(
                scheme, globs(keep_float), dtype_rules(dtype_for), globs(quantize_only), imatrix
            )
        )

    def with_tensors(self, tensors: Mapping[str, Any]) -> Checkpoint:
        """Replace or add tensors: lazy ones, or those of any framework, which are not copied."""
        if not isinstance(tensors, Mapping):
            raise TypeError(f"expected a dict of tensors by name, not {type(tensors).__name__}")
        given = dict(tensors.items())
        if isinstance(tensors, Checkpoint):
            given |= {name: given[stored] for name, stored in tensors._catalog.tied_names().items()}
        lazy = {name: each for name, each in given.items() if isinstance(each, LazyTensor)}
        self._check_whole_weights(lazy)
        # So that the names of a tied weight stay tied.
        seen: dict[object, Tensor] = {}
        named = [
            (name, values_of(name, tensor, seen), tensor._all_losses() if name in lazy else [])
            for name, tensor in given.items()
        ]
        result = self._derive(self._catalog.with_tensors(named))
        sums = self._sums | {
            each._values().identity(): each for each in lazy.values() if each._terms
        }
        held = {result._catalog.lazy(index).identity() for index in range(len(result))}
        result._sums = {key: each for key, each in sums.items() if key in held}
        return result

    def _check_whole_weights(self, given: dict[str, LazyTensor]) -> None:
        """Raise if codes or scales come without the other parts of their weight."""
        present = {part.name for tensor in given.values() for part in tensor._packed}
        for name, tensor in given.items():
            missing = [
                each for part in tensor._packed for each in part.parts if each not in present
            ]
            if not missing or (
                name in self and self[name]._values().identity() == tensor._values().identity()
            ):
                continue
            raise SafetensorError(
                f"tensor {name!r} is given a part of a quantized weight without {missing[0]!r}, so "
                "it would not hold the weight's values. Dequantize the model that it is from first"
            )

    def with_config(self, settings: Mapping[str, Any], file: str = "config.json") -> Checkpoint:
        """Set keys of the config. One such as "text_config.vocab_size" is within an object."""
        import json  # noqa: PLC0415

        return self._derive(self._catalog.with_config(json.dumps(dict(settings)), file))

    def save(
        self,
        output: Path,
        *,
        max_shard_size: int | str | None = None,
        metadata: Metadata = None,
        dry_run: bool = False,
        force: bool = False,
        durable: bool = True,
        checksum: bool = False,
    ) -> ConvertReport:
        """Write a safetensors file or folder, or GGUF, in fixed memory, as `convert` does.

        `force` replaces an output that exists, which may be what the model was opened from.
        """
        from tensorkeep._report import report_from  # noqa: PLC0415  # loads `dataclasses`

        options = save_options(max_shard_size, metadata, dry_run, force, durable, checksum)
        source = repr(without_secrets(self.files[0])) if self.files else "the input"
        return report_from(self._catalog.save_model(output, options), source)

    def _derive(self, catalog: Catalog) -> Checkpoint:
        result = Checkpoint(catalog, self._framework, self._device)
        result._sums = self._sums
        return result

    def close(self) -> None:
        """Let go of the files. Each closes once no `LazyTensor` needs it."""
        self._open_catalog, self._sums = None, {}

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> LazyTensor:
        if name not in self:
            raise KeyError(name)
        tensor = LazyTensor(self._catalog, name, self._framework, self._device)
        if part := self._packed_parts.get(name):
            tensor._packed = (part,)
        if self._sums and (given := self._sums.get(tensor._values().identity())):
            tensor._terms, tensor._is_crosswise = given._terms, given._is_crosswise
        return tensor

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._catalog

    def __iter__(self) -> Iterator[str]:
        return iter(self._catalog.keys())

    def __len__(self) -> int:
        return len(self._catalog)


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
    adapters: Adapters = None,
) -> Checkpoint:
    """Open a file of any format, a shard index, a list of shards, a folder or a file object.

    Only the catalog is read, and no code is run. `framework` and `device` say what the tensors
    become when they are read. `adapters`, such as LoRAs, are merged into the tensors as those are
    read: a path, or a list of paths and `(path, scale)` pairs. The other options are those of the
    command line.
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
        adapters,
    )
    catalog = Catalog.open(path, options)
    model = Checkpoint(catalog, framework, device)
    if reason := model.skipped.get("(other ranks)"):
        warnings.warn(f"{model.files[0]!r}: {reason}", stacklevel=2)
    joins_ranks = model.format in ("deepspeed", "dtensor")
    if joins_ranks or (isinstance(path, str) and is_url(path)):
        for warning in catalog.warnings():
            if joins_ranks or warning.startswith("hf://"):  # a cached commit stands in for the Hub
                warnings.warn(warning, stacklevel=2)
    return model
