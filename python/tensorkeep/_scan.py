"""Say what code loading a model's files would run. See docs/scan.md."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tensorkeep import _native
from tensorkeep._typing import Path


class PickleImport(NamedTuple):
    name: str
    called: bool
    #: Whether it is on the built-in list of imports that only build data.
    harmless: bool
    allowed: bool
    #: The first file or member that has it.
    where: str


class CodeFinding(NamedTuple):
    kind: str
    name: str
    #: The loader that would run it.
    loader: str
    #: Where in the file it is, and the file or member that has it.
    place: str
    where: str
    allowed: bool


@dataclass(frozen=True)
class ScanReport:
    file: str
    verdict: Literal["passed", "failed", "not_examined"]
    format: str | None
    #: What was looked for. The verdict claims no more.
    checks: list[str]
    #: Why the file could not be read to the end.
    error: str | None
    imports: list[PickleImport]
    findings: list[CodeFinding]
    #: The reason for the file itself, or for each of its members, that was not examined.
    not_examined: dict[str, str]


def scan(
    path: Path,
    *,
    allow: str | Iterable[str] = (),
    allow_file: Path | None = None,
    max_bytes: int | None = None,
) -> list[ScanReport]:
    """Return a report for each file of a folder, or for a file and each that it leads to.

    Nothing in them is run. A file that is missing or damaged is a failed report, and no exception.
    """
    names = [allow] if isinstance(allow, str) else list(allow)
    if allow_file is not None:
        names += _native.read_allowed_names(allow_file)
    return [
        ScanReport(
            file,
            verdict,
            format_name or None,
            checks,
            error or None,
            [PickleImport(*each) for each in imports],
            [CodeFinding(*each) for each in findings],
            dict(not_examined),
        )
        for file, verdict, format_name, checks, error, imports, findings, not_examined in (
            _native.scan(path, names, max_bytes)
        )
    ]
