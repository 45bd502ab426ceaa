"""Time `tensorkeep verify` on each format at 1x and 10x, and on files that are past a limit."""

import argparse
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "python"))

from past_limits import FILES
from sized_files import WRITERS

CLI = Path(sysconfig.get_path("scripts")) / "tensorkeep"
# The count of tensors, and the values in each.
MANY = (2_000, 4), (20_000, 4)
LARGE = (4, 1 << 20), (4, 10 << 20)


def measure(write: Callable[[Path], object], format: str, status: int) -> tuple[float, float]:
    """Return the best of three runs in milliseconds, and the peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        model, times = Path(folder, "model"), []
        write(model)
        # A child of this process would start at its peak.
        command = [shutil.which("time") or "time", "-f", "%M", str(CLI), "verify", str(model)]
        for _ in range(3):
            start = time.perf_counter()
            done = subprocess.run([*command, "--format", format], capture_output=True, check=False)
            times.append(time.perf_counter() - start)
            if done.returncode != status:
                sys.exit(f"{format}: {done.stderr.decode()}")
        return 1000 * min(times), int(done.stderr.split()[-1]) * 1024 / 1e6


def print_growth(formats: list[str]) -> None:
    print("| Format | 2,000 tensors | 20,000 | 17 MB | 168 MB |\n|---|--:|--:|--:|--:|")
    for format in formats:
        cells = []
        for count, size in (*MANY, *LARGE):
            milliseconds, peak = measure(
                partial(WRITERS[format], count=count, size=size), format, 0
            )
            cells.append(f"{milliseconds:.0f} ms, {peak:.0f} MB")
        print(f"| {format} | {' | '.join(cells)} |", flush=True)


def print_refusals() -> None:
    print("| File | Limit | Refused in | Peak memory |\n|---|---|--:|--:|")
    for title, (limit, format, write) in FILES.items():
        milliseconds, peak = measure(write, format, 1)
        print(f"| {title} | {limit} | {milliseconds:.0f} ms | {peak:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="formats, or `refusals`; all by default")
    rows = parser.parse_args().rows or [*WRITERS, "refusals"]
    if formats := [each for each in rows if each != "refusals"]:
        print_growth(formats)
    if "refusals" in rows:
        print_refusals()


if __name__ == "__main__":
    main()
