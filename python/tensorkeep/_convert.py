"""Converting any checkpoint to safetensors or GGUF."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tensorkeep import _dtypes, _native
from tensorkeep._checkpoint import open_options
from tensorkeep._typing import Metadata, Path

_MOST_WARNINGS = 20


class ConvertedTensor(NamedTuple):
    name: str
    input_name: str
    dtype: str
    shape: tuple[int, ...]
    #: Finite values that the cast found too large for the dtype.
    overflowed: int
    #: Values that the cast turned into zero.
    underflowed: int


class QuantizedTensor(NamedTuple):
    name: str
    scheme: str
    shape: tuple[int, ...]
    #: For each value, scales included.
    bits: float
    #: The root mean square of the error, and that as a share of the values'. 0 in a dry run.
    rms_error: float
    relative_error: float


class Note(NamedTuple):
    #: Of a tensor, a file, a setting or an option.
    name: str
    reason: str


@dataclass(frozen=True)
class ConvertReport:
    #: Of the input.
    format: str
    tensors: list[ConvertedTensor]
    nbytes: int
    #: What the input holds and the output does not, and why.
    skipped: dict[str, str]
    #: How many tensors the options left out.
    deselected: int
    #: The files that were copied beside the weights.
    copied: list[str]
    #: What unpickling the input would import that is not known to be harmless.
    unsafe_imports: list[str]
    quantized: list[QuantizedTensor]
    #: What was left alone, though a request covered it or it may no longer fit.
    left_alone: list[Note] = field(default_factory=list)
    #: The settings, marks and names that were changed to match the weights.
    changed: list[Note] = field(default_factory=list)
    #: The files of a GGUF output that has several: its parts, and its vision projector.
    written: list[str] = field(default_factory=list)


def _globs(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _type_named(given: object) -> str | None:
    if isinstance(given, str) and _native.is_gguf_type(given):
        return given
    return _dtypes.cast_target(given)


def _warn(input: Path, report: ConvertReport) -> None:
    if report.unsafe_imports:
        warnings.warn(
            f"Unpickling {_native.without_secrets(input)!r} would import code that is not known "
            f"to be harmless: {', '.join(report.unsafe_imports[:8])}. None of it was run",
            stacklevel=3,
        )
    for note in report.left_alone[:_MOST_WARNINGS]:
        warnings.warn(f"{note.name}: {note.reason}", stacklevel=3)
    if lossy := [each for each in report.tensors if each.overflowed]:
        warnings.warn(
            f"The cast pushed {sum(each.overflowed for each in lossy)} values out of range, in "
            f"{len(lossy)} tensors such as {lossy[0].name!r}",
            stacklevel=3,
        )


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
    layout: Literal["transformers"] | None = None,
) -> ConvertReport:
    """Write anything that `open` takes as a safetensors file or folder, or GGUF, in fixed memory.

    No code in the input is run. The options are those of `tensorkeep convert`.
    """
    if tied not in ("keep", "drop"):
        raise ValueError(f"tied must be 'keep' or 'drop', not {tied!r}")
    options = open_options(
        format,
        skip_unsupported,
        max_bytes,
        dequantize,
        separator,
        decimal,
        header,
        index,
        variant=variant,
    ) | {
        "quantize": quantize or "",
        "keep_float": _globs(keep_float),
        "dtype": _dtypes.cast_target(dtype),
        "dtype_for": [(glob, _type_named(each)) for glob, each in (dtype_for or {}).items()],
        "root": root or "",
        "include": _globs(include),
        "exclude": _globs(exclude),
        "rename": list(dict(rename or {}).items()),
        "drop_tied": tied == "drop",
        "max_shard_size": None if max_shard_size is None else str(max_shard_size),
        "metadata": metadata,
        "dry_run": bool(dry_run),
        "force": bool(force),
        "durable": bool(durable),
        "checksum": bool(checksum),
        "quantize_only": _globs(quantize_only),
        "imatrix": imatrix,
        "layout": layout or "",
    }
    fields = _native.convert(input, output, options)
    fields["tensors"] = [ConvertedTensor(*row) for row in fields["tensors"]]
    fields["quantized"] = [QuantizedTensor(*row) for row in fields["quantized"]]
    for name in ("left_alone", "changed"):
        fields[name] = [Note(*row) for row in fields[name]]
    report = ConvertReport(**fields)
    _warn(input, report)
    return report
