"""Seeds from the files that the Python tests write, which reach the rarer branches."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from seeds import FIXTURES, bundle, files_in, with_listing

# The tests of each target, besides test_TARGET_files.py.
TESTS = {
    "safetensors": ["schemes", "shards", "checksums"],
    "torch": ["bad_pickles", "scan"],
    "state": ["pickled_states"],
    "ggml": ["gguf_reading"],
    "archive": ["archives"],
    "scan": ["scan_folders", "scan_gate", "scan_code"],
}
MAX_BYTES = 40_000


def inputs_in(folder: Path, program: Path) -> Iterator[bytes]:
    """Each file by itself, and each file or folder with what lies beside it."""
    sizes = [each.stat().st_size for each in folder.rglob("*") if each.is_file()]
    if sum(sizes) <= MAX_BYTES and len(sizes) > 1:
        files = {name: with_listing(data, program) for name, data in files_in(folder).items()}
        for name in sorted({"", *(each.split("/")[0] for each in files)}):
            yield bundle(name, files)
        yield from files.values()
    else:
        for each in sorted(folder.iterdir()):
            if each.is_dir() and not each.is_symlink():
                yield from inputs_in(each, program)
            elif each.is_file() and each.stat().st_size <= MAX_BYTES:
                yield with_listing(each.read_bytes(), program)


def from_tests(target: str, program: Path) -> Iterator[bytes]:
    names = [f"{target}_files", *TESTS.get(target, [])]
    tests = [FIXTURES.parent / "python" / f"test_{name}.py" for name in names]
    if not (tests := [test for test in tests if test.exists()]):
        return
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "pytest", "-m", "not slow", f"--basetemp={scratch}"]
        subprocess.run([*command, *tests], stdout=subprocess.DEVNULL, check=True)
        for folder in sorted(Path(scratch).iterdir()):
            if folder.is_dir() and not folder.is_symlink():
                yield from inputs_in(folder, program)
