"""Run tensorkeep and its peers in turn, each run in a fresh process, and print a table."""

import argparse
import contextlib
import itertools
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from case import Case
from cases import CASES
from limits import limits_of
from meter import Meter
from mounted_meter import mounted_meter
from report import HEADING, Result, Runs, table_rows

ROUNDS = 5
# A row gets this many rounds if any contender's runs spread over more than this part of its median.
NOISY_ROUNDS, NOISY_SPREAD = 7, 0.2


def measure_here(key: str, name: str, source: str, output: str, check: str) -> None:
    case = CASES[key]
    with contextlib.ExitStack() as stack:
        if case.on_slow_mount:
            meter = stack.enter_context(mounted_meter(Path(source), Path(output), case.cold))
        else:
            meter = Meter(Path(source), Path(output), cold=case.cold, large=case.large)
        digest = (case.contenders | limits_of(key))[name](meter)
        if os.environ.get("RANK", "0") == "0":
            result = digest() if check and digest else None
            print(json.dumps([meter.seconds, meter.peak_bytes, result, meter.note, meter.amounts]))


def launcher(case: Case, name: str) -> list[str]:
    python = case.python or sys.executable
    if case.ranks == 1 or name not in case.contenders:
        return [python]
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [python, "-m", "torch.distributed.run", f"--nproc-per-node={case.ranks}", *on_loopback]


def turns(rounds: int, runs: dict[str, Runs]) -> Iterator[int]:
    yield from range(rounds)
    if any(each.spread > NOISY_SPREAD for each in runs.values()):
        yield from range(rounds, NOISY_ROUNDS)


def run_case(case: Case, folder: Path, rounds: int, only: str) -> Result:
    source = case.source(folder)
    names = [*case.contenders, *limits_of(case.key)]
    runs = {name: Runs() for name in names if re.search(only, name)}
    digests = {}
    for turn in itertools.islice(turns(rounds, runs), case.most_rounds):
        for name, own in runs.items():
            os.sync()
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                job = [case.key, name, str(source), f"{scratch}/output", "" if turn else "check"]
                printed = subprocess.check_output(
                    [*launcher(case, name), __file__, "--worker", *job]
                )
            seconds, peak_bytes, digest, note, amounts = json.loads(printed.splitlines()[-1])
            own.note = note or own.note
            for label, amount in amounts.items():
                own.amounts[label] = max(amount, own.amounts.get(label, amount))
            own.seconds.append(seconds)
            if peak_bytes is not None:
                own.peak_bytes.append(peak_bytes)
            if digest is not None:
                digests[name] = digest
        if len(set(digests.values())) > 1:
            sys.exit(f"{case.title}: the results differ: {digests}")
    return Result(case, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument(
        "--rounds",
        type=int,
        default=ROUNDS,
        help=f"runs of each contender; at least {NOISY_ROUNDS} if they turn out to be noisy",
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="the contenders to run")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for the data")
    parser.add_argument("--worker", nargs=5, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        measure_here(*arguments.worker)
        return
    if unknown := set(arguments.rows) - set(CASES):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")

    runpy.run_path(str(Path(__file__).parents[1] / "tests/python/no_cloud.py"))["keep_off_clouds"]()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(HEADING)
    for key in arguments.rows or [key for key in CASES if not CASES[key].on_request]:
        case = CASES[key]
        if reason := case.why_skipped():
            print(f"Skipped {key}: {reason}", file=sys.stderr)
            continue
        result = run_case(case, arguments.folder, arguments.rounds, arguments.only)
        print(table_rows(result), flush=True)


if __name__ == "__main__":
    main()
