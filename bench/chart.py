"""Draw docs/performance.png from the first table of docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def main() -> None:
    table = PAGE.read_text().split("\n## ")[0]
    rows = re.findall(r"^\| ([^|]+) \| tensorkeep.*\*\*([\d,.]+)x\*\*", table, re.MULTILINE)
    ratios = [float(ratio.replace(",", "")) for _, ratio in rows]
    figure = Figure(figsize=(8, 0.8 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [title.replace("`", "") for title, _ in rows],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=["#2f6f9f" if ratio >= 1 else "#b5543c" for ratio in ratios],
    )
    axes.bar_label(bars, [f"{ratio:g}x" for ratio in ratios], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xlim(min(ratios) / 2, max(ratios) * 2)
    axes.set_ylim(len(rows), -1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(labelsize=8)
    axes.set_xlabel("Times as fast as the fastest peer (log scale)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
