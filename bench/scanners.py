"""Compare `scan` with picklescan, ModelScan and ModelAudit, for docs/performance.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from case import CLI

ROOT = Path(__file__).parents[1]
PEERS = ROOT / "build" / "scanners" / "bin"
CORPUS = ROOT.parent / "shared" / "corpus"
# What the owners of the corpus's four models with code of their own would allow.
OWN_NAMES = (
    *("chemprop.nn.*", "torchmetrics.*", "lightning.fabric.utilities.data.AttributeDict"),
    *("torchscript", "__torch__.*", "vdsr.*", "torch.nn.*"),
    *("tf.raw_ops.PyFunc", "tensorflow_operation:tf.raw_ops.*Dataset*"),
)
# ModelAudit would otherwise report each run to its makers.
ENVIRONMENT = os.environ | {"PROMPTFOO_DISABLE_TELEMETRY": "1", "NO_ANALYTICS": "1"}
SLOW_SECONDS = 20


@dataclass(frozen=True)
class Scanner:
    title: str
    # A path is added to it.
    command: tuple[str, ...]
    # Exit statuses that say that it knows no such file, which is neither a pass nor a failure.
    passed_over: tuple[int, ...] = ()
    is_timed: bool = True

    @property
    def is_ours(self) -> bool:
        return self.command[0] == "tensorkeep"

    def run(self, path: Path) -> int:
        program = CLI if self.is_ours else PEERS / self.command[0]
        arguments = [str(program), *self.command[1:], str(path)]
        return subprocess.run(
            arguments, env=ENVIRONMENT, capture_output=True, check=False
        ).returncode

    def failed(self, paths: list[Path]) -> set[Path]:
        if self.is_ours:
            statuses = [self.run(path) for path in paths]
        else:
            printed = subprocess.check_output(
                [PEERS / "python", Path(__file__).with_name("scanner_statuses.py")],
                input=json.dumps([self.command, [str(path) for path in paths]]).encode(),
                env=ENVIRONMENT,
            )
            statuses = json.loads(printed.splitlines()[-1])
        quiet = (0, *self.passed_over)
        return {path for path, status in zip(paths, statuses, strict=True) if status not in quiet}

    def seconds(self, folder: Path, rounds: int) -> float:
        runs: list[float] = []
        while len(runs) < rounds and sum(runs) < SLOW_SECONDS:
            start = time.perf_counter()
            self.run(folder)
            runs.append(time.perf_counter() - start)
        return statistics.median(runs)


SCANNERS = [
    Scanner("tensorkeep", ("tensorkeep", "scan")),
    Scanner(
        "tensorkeep, with `--allow`",
        ("tensorkeep", "scan", *(f"--allow={name}" for name in OWN_NAMES)),
        is_timed=False,
    ),
    Scanner("picklescan", ("picklescan", "--path")),
    Scanner("picklescan `--strict`", ("picklescan", "--strict", "--path"), is_timed=False),
    Scanner("ModelScan", ("modelscan", "--path"), passed_over=(3,)),
    Scanner("ModelAudit", ("modelaudit", "scan", "--no-cache")),
]


def write_stand_ins(folder: Path) -> list[Path]:
    sys.path.append(str(ROOT / "tests" / "python"))
    paths: list[Path] = []
    for module in ("pickle_stand_ins", "code_stand_ins"):
        for write in import_module(module).STAND_INS.values():
            (own := folder / str(len(paths))).mkdir()
            paths.append(write(own))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="timed runs of a quick scanner")
    parser.add_argument("--only", default="", help="a part of the titles of the scanners to run")
    arguments = parser.parse_args()
    if not CORPUS.exists():
        sys.exit(f"The ordinary files are those of {CORPUS}, which is missing.")
    ordinary = [CORPUS / name for name in json.loads((CORPUS / "expected.json").read_text())]

    with tempfile.TemporaryDirectory() as scratch:
        stand_ins = write_stand_ins(Path(scratch))
        print(
            f"| Scanner | Caught, of {len(stand_ins)} stand-ins | Failed, of {len(ordinary)} "
            "ordinary models | Time, stand-ins | Time, corpus |\n|---|--:|--:|--:|--:|"
        )
        notes = []
        for scanner in (each for each in SCANNERS if arguments.only in each.title):
            caught, failed = scanner.failed(stand_ins), scanner.failed(ordinary)
            times = [
                f"{scanner.seconds(folder, arguments.rounds):.3g} s" if scanner.is_timed else ""
                for folder in (Path(scratch), CORPUS)
            ]
            cells = [scanner.title, str(len(caught)), str(len(failed)), *times]
            print(f"| {' | '.join(cells)} |", flush=True)
            missed = [str(each.relative_to(scratch)) for each in stand_ins if each not in caught]
            notes.append(f"{scanner.title} misses: {', '.join(missed) or 'none'}")
            names = ", ".join(sorted(each.name for each in failed))
            notes.append(f"{scanner.title} fails: {names or 'none'}")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
