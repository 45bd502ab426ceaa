"""Converting any checkpoint, or merging several, to safetensors or GGUF."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, Literal

from tensorkeep import _dtypes, _native
from tensorkeep._options import (
    check_ordered,
    dtype_rules,
    globs,
    is_path,
    open_options,
    save_options,
    weights_from,
)
from tensorkeep._report import ConvertedTensor, ConvertReport, Note, QuantizedTensor, report_from
from tensorkeep._typing import Adapters, Metadata, Path

# Pickles of earlier reports look for their classes here.
__all__ = ["ConvertReport", "ConvertedTensor", "Note", "QuantizedTensor", "convert", "merge"]


def _native_options(given: SimpleNamespace) -> dict[str, Any]:
    """`given` has every keyword of `convert`."""
    if given.tied not in ("keep", "drop"):
        raise ValueError(f"tied must be 'keep' or 'drop', not {given.tied!r}")
    return {
        **open_options(
            given.format,
            given.skip_unsupported,
            given.max_bytes,
            given.dequantize,
            given.separator,
            given.decimal,
            given.header,
            given.index,
            variant=given.variant,
            adapters=given.adapters,
        ),
        **save_options(
            given.max_shard_size,
            given.metadata,
            given.dry_run,
            given.force,
            given.durable,
            given.checksum,
        ),
        "quantize": given.quantize or "",
        "keep_float": globs(given.keep_float),
        "dtype": _dtypes.cast_target(given.dtype),
        "dtype_for": dtype_rules(given.dtype_for),
        "root": given.root or "",
        "include": globs(given.include),
        "exclude": globs(given.exclude),
        "rename": list(dict(given.rename or {}).items()),
        "drop_tied": given.tied == "drop",
        "quantize_only": globs(given.quantize_only),
        "imatrix": given.imatrix,
        "layout": given.layout or "",
        "base": given.base,
        "keep_structure": bool(given.keep_structure),
        "to_torch": bool(given.to_torch),
        "keep_classes": bool(given.keep_classes),
    }


def convert(
    input: Path,
    output: Path,
    *,
    dtype: object = None,
    dtype_for: Mapping[str, object] | None = None,
    dequantize: bool = False,
    quantize: str | None = None,
    keep_float: str | Iterable[str] = (),
    root: str | None = None,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
    tied: Literal["keep", "drop"] = "keep",
    max_shard_size: int | str | None = None,
    metadata: Metadata = None,
    format: str | None = None,
    variant: str | None = None,
    skip_unsupported: bool = False,
    max_bytes: int | str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    index: bool | None = None,
    dry_run: bool = False,
    force: bool = False,
    durable: bool = True,
    checksum: bool = False,
    quantize_only: str | Iterable[str] = (),
    imatrix: Path | None = None,
    layout: Literal["torch", "transformers"] | None = None,
    adapters: Adapters = None,
    base: Path | None = None,
    keep_structure: bool = False,
    to_torch: bool = False,
    keep_classes: bool = False,
) -> ConvertReport:
    """Write anything that `open` takes as a safetensors file or folder, or GGUF, in fixed memory.

    No code in the input is run. The options are those of `tensorkeep convert`.
    """
    fields = _native.convert(input, output, _native_options(SimpleNamespace(**locals())))
    return report_from(fields, repr(_native.without_secrets(input)))


def merge(
    inputs: Iterable[Path],
    output: Path,
    *,
    weights: Iterable[float] | None = None,
    method: Literal["sum", "slerp"] = "sum",
    **options: Any,
) -> ConvertReport:
    """Write the weighted sum of models with the same names and shapes, in fixed memory.

    With no `weights` it is their mean. "slerp" interpolates between two models on a sphere. The
    other options are those of `convert`.
    """
    if is_path(inputs):
        raise TypeError(f"inputs must be a list of paths, not the one path {inputs!r}")
    check_ordered(inputs, "inputs")
    if method not in ("sum", "slerp"):
        raise ValueError(f"method must be 'sum' or 'slerp', not {method!r}")
    defaults = convert.__kwdefaults__ or {}
    if unknown := [name for name in options if name not in defaults]:
        raise TypeError(f"merge() got an unexpected keyword argument {unknown[0]!r}")
    paths = list(inputs)
    factors = [] if weights is None else weights_from(weights)
    if weights is not None and not factors:
        raise ValueError("weights is empty. Give one for each input, or None for the mean")
    given = _native_options(SimpleNamespace(**defaults | options))
    fields = _native.merge(paths, output, factors, method == "slerp", given)
    return report_from(fields, " or ".join(repr(_native.without_secrets(each)) for each in paths))
