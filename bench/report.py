"""The benchmark's results, as a Markdown table."""

import statistics
from dataclasses import dataclass, field

from case import Case


@dataclass
class Runs:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)
    note: str = ""
    amounts: dict[str, float] = field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        return (max(self.seconds) - min(self.seconds)) / self.median


@dataclass
class Result:
    case: Case
    runs: dict[str, Runs]

    @property
    def fastest_peer(self) -> float | None:
        peers = [runs for name, runs in self.runs.items() if name in self.case.peers]
        return min((each.median for each in peers), default=None)

    @property
    def limit(self) -> float | None:
        limits = [runs for name, runs in self.runs.items() if name not in self.case.contenders]
        return min((each.median for each in limits), default=None)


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
    lines: list[str] = []
    peer, limit = result.fastest_peer, result.limit
    for name, runs in result.runs.items():
        first, is_ours = not lines, name in ("tensorkeep", *result.case.also_ours)
        amounts = [label.format(amount) for label, amount in runs.amounts.items()]
        notes = "; ".join(filter(None, [runs.note, *amounts]))
        cells = [
            result.case.title if first else "",
            f"{name} ({notes})" if notes else name,
            _milliseconds(runs.median),
            f"{_milliseconds(min(runs.seconds))} to {_milliseconds(max(runs.seconds))}",
            f"{max(runs.peak_bytes) / 1e6:,.0f}" if runs.peak_bytes else "",
            _ratio(peer / runs.median) if is_ours and peer else "",
            result.case.target if first else "",
            f"{runs.median / limit:.2f}x" if is_ours and limit else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
