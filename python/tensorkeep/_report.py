"""What became of a model that was converted, merged or saved."""

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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


def _warn(source: str, report: ConvertReport) -> None:
    if report.unsafe_imports:
        warnings.warn(
            f"Unpickling {source} would import code that is not known "
            f"to be harmless: {', '.join(report.unsafe_imports[:8])}. None of it was run",
            stacklevel=4,
        )
    for note in report.left_alone[:_MOST_WARNINGS]:
        warnings.warn(f"{note.name}: {note.reason}", stacklevel=4)
    if lossy := [each for each in report.tensors if each.overflowed]:
        warnings.warn(
            f"The cast pushed {sum(each.overflowed for each in lossy)} values out of range, in "
            f"{len(lossy)} tensors such as {lossy[0].name!r}",
            stacklevel=4,
        )


def report_from(fields: dict[str, Any], source: str) -> ConvertReport:
    """Make the report, and warn the caller's caller. `source` is what a warning calls the input."""
    fields["tensors"] = [ConvertedTensor(*row) for row in fields["tensors"]]
    fields["quantized"] = [QuantizedTensor(*row) for row in fields["quantized"]]
    for name in ("left_alone", "changed"):
        fields[name] = [Note(*row) for row in fields[name]]
    report = ConvertReport(**fields)
    _warn(source, report)
    return report
