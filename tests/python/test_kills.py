"""`kill -9` at random moments, and a disk that is really full, for every way to replace a model."""

import errno
import os
import random
import signal
import subprocess
import time

import numpy as np
import pytest

import tensorkeep
from support import CLI, MIB, run_cli
from system_needs import HAS_UNNAMED_FILES, IS_WINDOWS
from tensorkeep import SafetensorError
from tensorkeep.numpy import save_file

FILE = "model.safetensors"
JOBS = {
    "file": lambda new, folder: ["convert", new, folder / FILE, "--force"],
    "shards": lambda new, folder: ["convert", new, folder, "--force", "--max-shard-size", "1MB"],
    "cast": lambda new, folder: ["convert", new, folder / FILE, "--force", "--dtype", "f16"],
    "metadata": lambda new, folder: ["metadata", folder / FILE, "--set", f"value={new.stem}"],
}


def write_inputs(folder, size):
    for value in (1, 2):
        tensors = {str(n): np.full(size // 12, value, "f4") for n in range(3)}
        save_file(tensors, folder / str(value), {"value": str(value)}, durable=False, checksum=True)
    return folder / "1", folder / "2"


def value_in(folder, job):
    """Which of the two models the folder holds, whole."""
    model = tensorkeep.open(folder, verify=True)
    value = int(model.metadata()["value"])
    expected = 1 if job == "metadata" else value
    assert [bool((each == expected).all()) for each in model.load().values()] == [True] * 3
    return value


@pytest.mark.parametrize("job", JOBS)
def test_fifty_kills_each_leave_one_whole_model(job, tmp_path):
    inputs, folder = write_inputs(tmp_path, 9 * MIB), tmp_path / "out"
    folder.mkdir()
    started = time.monotonic()
    assert run_cli(*JOBS["file" if job == "metadata" else job](inputs[0], folder)).returncode == 0
    longest, chance, kills = time.monotonic() - started, random.Random(0), 0
    while kills < 50:
        new = inputs[2 - value_in(folder, job)]
        with subprocess.Popen([CLI, *JOBS[job](new, folder)], stdout=subprocess.DEVNULL) as process:
            time.sleep(chance.uniform(0, longest))
            process.kill()
        assert process.returncode in (0, 1 if IS_WINDOWS else -signal.SIGKILL)
        kills += process.returncode != 0
        longest *= 1.1 if process.returncode else 0.7
        # Only in the instant before its rename does a temporary file have a name, and it is whole.
        for leftover in folder.glob(".*"):
            start = leftover.read_bytes()[:8]
            # Where a file cannot be without a name, it has no header until it is whole.
            is_unfinished = not HAS_UNNAMED_FILES and not any(start)
            if not start.startswith(b"{\n") and not is_unfinished:
                tensorkeep.open(leftover, verify=True).load()
            leftover.unlink()
    assert run_cli(*JOBS[job](inputs[1], folder)).returncode == 0
    assert value_in(folder, job) == 2
    assert len(os.listdir(folder)) == (4 if job == "shards" else 1)


@pytest.mark.parametrize("size", [2 * MIB, 27 * MIB])
@pytest.mark.parametrize("job", JOBS)
def test_a_full_disk_leaves_only_the_old_model(job, size, mount, tmp_path):
    old, new = write_inputs(tmp_path, size)
    folder = mount("mount", "-t", "tmpfs", "-o", f"size={size * 14 // 10}", "tmpfs")
    assert run_cli(*JOBS["shards" if job == "shards" else "file"](old, folder)).returncode == 0
    names = sorted(os.listdir(folder))
    assert "No space left" in run_cli(*JOBS[job](new, folder)).stderr
    with pytest.raises(SafetensorError, match="No space left") as raised:
        save_file({"a": np.ones(size, "u1")}, folder / FILE)
    assert raised.value.errno == errno.ENOSPC
    assert value_in(folder, job) == 1
    assert sorted(os.listdir(folder)) == names
