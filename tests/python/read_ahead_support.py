"""Watching what a process reads and holds while it reads ahead."""

import ctypes
import mmap
import os
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from support import MIB


def layers(count=24, megabytes=2):
    """Tensors whose order of offsets, of names and of numbers all differ."""
    generator = torch.Generator().manual_seed(0)
    tensors = {}
    for layer in range(count):
        shape = megabytes * 256, 1024
        tensors[f"layers.{layer}.weight"] = torch.randn(shape, generator=generator)
        tensors[f"layers.{layer}.bias"] = torch.randn(33, generator=generator).half()
    return tensors


def soon(condition):
    """False only after far longer than any machine needs."""
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def background_threads():
    count = 0
    for task in Path("/proc/self/task").iterdir():
        try:
            name, _, fields = (task / "stat").read_text().rpartition(") ")
        except OSError:  # it has just ended
            continue
        # A thread that was joined is listed for a moment longer, as exiting.
        count += name.endswith("(tensorkeep") and not int(fields.split()[6]) & 4
    return count


def wait_for_rest():
    assert soon(lambda: background_threads() == 0)


def memory(kind):
    """Return a field of /proc/self/status, such as "RssAnon", in bytes."""
    return int(Path("/proc/self/status").read_text().split(f"{kind}:")[1].split()[0]) * 1024


def disk_bytes():
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def cached_bytes(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        pages = np.zeros(-(-len(mapped) // mmap.PAGESIZE), "u1")
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        into = pages.ctypes.data_as(ctypes.c_void_p)
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapped)), into) == 0
    return int((pages & 1).sum()) * mmap.PAGESIZE


def make_cold(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(path) > MIB:
        pytest.skip("this file system keeps files in memory")
