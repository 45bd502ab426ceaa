"""Run the fuzzers, show what they reach, or replay their seeds and findings."""

import argparse
import collections
import hashlib
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harvested_seeds import from_tests
from seeds import from_fixtures

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build" / "fuzz"
FINDINGS = ROOT / "fuzz" / "findings"

# The sources whose strings make each target's dictionary, besides src/formats/TARGET.
TARGETS = {
    "safetensors": ["core/safetensors", "models/plans", "models/schemes", "core/base/dtype.cpp"],
    "reference": ["core/safetensors/header_json.cpp", "core/base/dtype.cpp"],
    "torch": ["formats/pickle", "formats/containers/pickle"],
    "numpy": ["formats/pickle", "formats/containers/pickle", "formats/containers/npy.cpp"],
    "pt2": ["formats/torch", "formats/containers/pickle"],
    "joblib": ["formats/pickle", "formats/numpy", "formats/containers/pickle"],
    "paddle": ["formats/numpy", "formats/containers/pickle"],
    "state": ["formats/torch", "formats/numpy", "formats/containers/pickle"],
    "to_torch": ["formats/state/check_structure.cpp", "formats/state/tensor_nodes.cpp"],
    "archive": ["app/open_archive.cpp", "app/packed_models.cpp", "formats/containers/tar.cpp"],
    "ggml": ["formats/containers/gguf_header.cpp"],
    "keras": [],
    "tensorflow": [],
    "onnx": [],
    "coreml": [],
    "caffe": [],
    "tflite": [],
    "executorch": [],
    "matlab": [],
    "flax": [],
    "orbax": ["formats/flax"],
    "deepspeed": [],
    "dtensor": [],
    "text": [],
    "code": [],
    "scan": ["app/scan", "formats/code/configs.cpp", "formats/code/text_files.cpp"],
    "export": ["models/gguf"],
    "remote": ["stores"],
}
# An input past these is a finding.
BOUNDS = ["-timeout=20", "-rss_limit_mb=2048", "-malloc_limit_mb=1100"]
NUMBERS = ["0", "-1", "4294967296", "9223372036854775807", "18446744073709551615", "1e999", "null"]
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "ASAN_SYMBOLIZER_PATH": shutil.which("llvm-symbolizer-19") or "",
    "ASAN_OPTIONS": "quarantine_size_mb=16:malloc_context_size=2:handle_abort=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TMPDIR": "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir(),
}


def dictionary(target: str) -> str:
    words = set(NUMBERS)
    for place in (ROOT / "src" / each for each in [f"formats/{target}", *TARGETS[target]]):
        for file in [place] if place.is_file() else place.glob("*.?pp"):
            code = re.sub(r"#include.*", "", file.read_text())
            words.update(re.findall(r'"([!#-\[\]-~]{2,40})"', code))
    return "".join(f'"{word}"\n' for word in sorted(words))


def write_once(folder: Path, inputs: Iterator[bytes]) -> None:
    if folder.is_dir():
        return
    named = {hashlib.sha1(each).hexdigest(): each for each in inputs}
    folder.mkdir(parents=True)
    for name, each in named.items():
        (folder / name).write_bytes(each)


def seeds_of(target: str, program: Path) -> Iterator[bytes]:
    from made_seeds import MAKERS  # noqa: PLC0415

    if target in MAKERS:
        with tempfile.TemporaryDirectory() as scratch:
            yield from MAKERS[target](Path(scratch))
    yield from from_fixtures(target, program)


def inputs_of(target: str) -> list[Path]:
    """libFuzzer adds to the first."""
    return [WORK / kind / target for kind in ("corpus", "seeds", "harvested")]


def totals_of(target: str) -> dict[str, float]:
    file = WORK / "logs" / f"{target}.json"
    return json.loads(file.read_text()) if file.exists() else {"seconds": 0, "runs": 0}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz_one(target: str, program: Path, seconds: float) -> bool:
    """Go on until it has had `seconds` of CPU time in all, or has a finding."""
    log = WORK / "logs" / f"{target}.log"
    for folder in (WORK / "corpus" / target, log.parent, WORK / "found"):
        folder.mkdir(parents=True, exist_ok=True)
    log.with_suffix(".dict").write_text(dictionary(target))
    totals = totals_of(target)
    while totals["seconds"] < seconds:
        before = cpu_seconds()
        command = [
            *(program, *inputs_of(target), f"--target={target}", *BOUNDS),
            f"-max_total_time={int(seconds - totals['seconds']) + 3}",
            f"-dict={log.with_suffix('.dict')}",
            f"-artifact_prefix={WORK}/found/{target}-",
            *("-print_final_stats=1", "-print_funcs=0", "-entropic_scale_per_exec_time=1"),
        ]
        with log.open("w") as output:
            done = subprocess.run(command, stderr=output, env=ENVIRONMENT, check=False)
        runs = re.findall(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
        totals["seconds"] += cpu_seconds() - before
        totals["runs"] += sum(map(int, runs))
        log.with_suffix(".json").write_text(json.dumps(totals))
        if done.returncode != 0:
            print(f"{target}: a finding; see {log}", flush=True)
            return False
    print(f"{target}: {totals['runs']:,} inputs in {totals['seconds']:.0f} s of CPU", flush=True)
    return True


def fuzz(targets: list[str], program: Path, minutes: float, jobs: int) -> bool:
    for target in targets:
        write_once(WORK / "seeds" / target, seeds_of(target, program))
        write_once(WORK / "harvested" / target, from_tests(target, program))
    with ProcessPoolExecutor(jobs) as pool:
        runs = [pool.submit(fuzz_one, target, program, 60 * minutes) for target in targets]
    return all(run.result() for run in runs)


def count_lines(targets: list[str], program: Path) -> dict[Path, dict[int, int]]:
    """How often the targets' inputs run each line of each source file."""
    with tempfile.TemporaryDirectory() as counts:
        for target in targets:
            subprocess.run(
                [program.resolve(), f"--target={target}", "-runs=0", *inputs_of(target)],
                cwd=counts,  # where a process without the variable below leaves its counts
                env=ENVIRONMENT | {"LLVM_PROFILE_FILE": f"{counts}/%m.profraw"},
                capture_output=True,
                check=True,
            )
        merged = f"{counts}/all.profdata"
        raw = Path(counts).glob("*.profraw")
        subprocess.run(["llvm-profdata-19", "merge", *raw, "-o", merged], check=True)
        export = ["llvm-cov-19", "export", "--format=lcov", f"--instr-profile={merged}"]
        report = subprocess.check_output([*export, program, ROOT / "src"], text=True)
    return {
        Path(file): {int(line): int(count) for line, count in re.findall(r"\nDA:(\d+),(\d+)", rest)}
        for file, rest in re.findall(r"^SF:(.*?)$(.*?)^end_of_record", report, re.M | re.S)
    }


def show_coverage(targets: list[str], program: Path) -> None:
    """Print the lines reached in each folder, and list the others in build/fuzz/unreached.txt."""
    reached, lines = collections.Counter[str](), collections.Counter[str]()
    with (WORK / "unreached.txt").open("w") as unreached:
        for file, counts in sorted(count_lines(targets, program).items()):
            name, code = file.relative_to(ROOT / "src"), file.read_text().splitlines()
            missed = [line for line, count in counts.items() if count == 0]
            unreached.writelines(f"{name}:{line}: {code[line - 1]}\n" for line in missed)
            reached[str(name.parent)] += len(counts) - len(missed)
            lines[str(name.parent)] += len(counts)
    for folder in sorted(+lines):
        print(f"{folder:20} {reached[folder] / lines[folder]:4.0%} of {lines[folder]:,} lines")


def replay(targets: list[str], program: Path) -> bool:
    for target in targets:
        write_once(WORK / "seeds" / target, seeds_of(target, program))
        files = sorted([*FINDINGS.glob(f"{target}/*"), *WORK.glob(f"seeds/{target}/*")])
        command = [program, f"--target={target}", *files]
        done = subprocess.run(
            command, stderr=subprocess.PIPE, env=ENVIRONMENT, timeout=120, check=False
        )
        if done.returncode != 0:
            sys.stderr.buffer.write(done.stderr)
            return False
        print(f"{target}: {len(files)} seeds and findings pass")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["fuzz", "coverage", "replay"])
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--minutes", type=float, default=10, help="of CPU, earlier runs included")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--program", type=Path, default=WORK / "bin" / "tensorkeep_fuzz")
    given = parser.parse_args()
    if given.action == "coverage":
        show_coverage(given.targets, given.program)
    elif given.action == "replay":
        sys.exit(not replay(given.targets, given.program))
    else:
        sys.exit(not fuzz(given.targets, given.program, given.minutes, given.jobs))


if __name__ == "__main__":
    main()
