"""The benchmark's results, as a Markdown table."""

import statistics
from dataclasses import dataclass, field

from case import Case


@dataclass
class Runs:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)
    note: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclass
class Result:
    case: Case
    runs: dict[str, Runs]

    @property
    def ratio(self) -> float:
        fastest_peer = min(self.runs[name].median for name in self.case.peers)
        return fastest_peer / self.runs["tensorkeep"].median

    @property
    def times_the_limit(self) -> float:
        limits = [runs for name, runs in self.runs.items() if name not in self.case.contenders]
        return self.runs["tensorkeep"].median / min(each.median for each in limits)


def _milliseconds(seconds: float) -> str:
    digits = 2 if seconds < 0.01 else 1 if seconds < 0.1 else 0
    return f"{seconds * 1000:,.{digits}f}"


def _ratio(ratio: float) -> str:
    return f"**{ratio:.{2 if ratio < 2 else 1}f}x**"


HEADING = (
    "| Work | Who | Median, ms | Least to most | Peak memory, MB | Ratio | Target "
    "| Over the limit |\n|---|---|--:|--:|--:|--:|---|--:|"
)


def table_rows(result: Result) -> str:
    lines = []
    for name, runs in result.runs.items():
        first = name == "tensorkeep"
        cells = [
            result.case.title if first else "",
            f"{name} ({runs.note})" if runs.note else name,
            _milliseconds(runs.median),
            f"{_milliseconds(min(runs.seconds))} to {_milliseconds(max(runs.seconds))}",
            f"{max(runs.peak_bytes) / 1e6:,.0f}" if runs.peak_bytes else "",
            _ratio(result.ratio) if first and result.case.peers else "",
            result.case.target if first else "",
            f"{result.times_the_limit:.2f}x" if first else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
