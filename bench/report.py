"""The benchmark's results, as a Markdown table and a chart."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path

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


def _milliseconds(seconds: float) -> str:
    digits = 2 if seconds < 0.01 else 1 if seconds < 0.1 else 0
    return f"{seconds * 1000:,.{digits}f}"


HEADING = (
    "| Work | Who | Median, ms | Least to most | Peak memory, MB | Ratio | Target |\n"
    "|---|---|--:|--:|--:|--:|---|"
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
            f"**{result.ratio:.1f}x**" if first and result.case.peers else "",
            result.case.target if first else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw_chart(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    # The import row has a limit, not a ratio, as its target.
    shown = [result for result in results if result.case.peers and result.case.key != "import"]
    figure = Figure(figsize=(8, 0.8 + 0.32 * len(shown)), layout="constrained")
    axes = figure.subplots()
    titles = [result.case.title.replace("`", "") for result in shown]
    bars = axes.barh(titles, [result.ratio for result in shown], color="#2f6f9f", log=True)
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlim(left=0.5)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.set_xlabel("Times as fast as the fastest peer (log scale)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
