"""Run tensorkeep and its peers in turn, each run in a fresh process, and print a table."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from case import Case
from cases import CASES
from limits import limits_of
from meter import Meter
from report import HEADING, Result, Runs, table_rows


def measure_here(key: str, name: str, source: str, output: str, check: str) -> None:
    case = CASES[key]
    meter = Meter(Path(source), Path(output), cold=case.cold, large=case.large)
    digest = (case.contenders | limits_of(key))[name](meter)
    fields = [meter.seconds, meter.peak_bytes, digest() if check and digest else None, meter.note]
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(fields))


def launcher(case: Case, name: str) -> list[str]:
    python = case.python or sys.executable
    if case.ranks == 1 or name not in case.contenders:
        return [python]
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [python, "-m", "torch.distributed.run", f"--nproc-per-node={case.ranks}", *on_loopback]


def runs_by_default(case: Case) -> bool:
    return not case.on_request and (not case.needs_gpu or shutil.which("nvidia-smi") is not None)


def run_case(case: Case, folder: Path, rounds: int) -> Result:
    source = case.source(folder)
    runs = {name: Runs() for name in [*case.contenders, *limits_of(case.key)]}
    digests = {}
    for turn in range(rounds):
        for name, own in runs.items():
            os.sync()
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                job = [case.key, name, str(source), f"{scratch}/output", "" if turn else "check"]
                printed = subprocess.check_output(
                    [*launcher(case, name), __file__, "--worker", *job]
                )
            seconds, peak_bytes, digest, note = json.loads(printed.splitlines()[-1])
            own.note = note or own.note
            own.seconds.append(seconds)
            if peak_bytes is not None:
                own.peak_bytes.append(peak_bytes)
            if digest is not None:
                digests[name] = digest
        if len(set(digests.values())) != 1:
            sys.exit(f"{case.title}: the results differ: {digests}")
    return Result(case, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each contender")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for the data")
    parser.add_argument("--worker", nargs=5, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        measure_here(*arguments.worker)
        return
    if unknown := set(arguments.rows) - set(CASES):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(HEADING)
    for key in arguments.rows or [key for key in CASES if runs_by_default(CASES[key])]:
        print(table_rows(run_case(CASES[key], arguments.folder, arguments.rounds)), flush=True)


if __name__ == "__main__":
    main()
