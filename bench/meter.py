"""Timing, peak memory and the state of the page cache, inside one contender's process."""

import contextlib
import mmap
import os
import resource
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_SETTLED_BYTES = 5 << 30
_SAMPLE_SECONDS = 0.01


def _status_bytes(field: str) -> int:
    for line in Path("/proc/self/status").read_text().splitlines():
        if line.startswith(field):
            return int(line.split()[1]) * 1024
    raise LookupError(field)


def _bytes_read() -> tuple[int, int]:
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["rchar"]), int(counts["read_bytes"])


def private_bytes() -> int:
    """Resident memory that no file backs."""
    return _status_bytes("RssAnon") + _status_bytes("RssShmem")


@contextlib.contextmanager
def highest_rise(level: Callable[[], int]) -> Iterator[Callable[[], int]]:
    """Sample a level of which the system keeps no peak, during the block and at its end."""
    levels, ended = [level()], threading.Event()

    def sample() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            levels.append(level())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield lambda: max(levels) - levels[0]
    finally:
        ended.set()
        sampler.join()
    levels.append(level())


def files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(each for each in path.rglob("*") if each.is_file())


def evict(path: Path) -> None:
    for file in files_in(path):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache(path: Path) -> None:
    block = bytearray(1 << 20)
    for file in files_in(path):
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(block):
                pass


def settle_memory() -> None:
    """Touch and free memory: a hypervisor takes idle pages away, and is slow to give them back."""
    size = min(_SETTLED_BYTES, os.sysconf("SC_AVPHYS_PAGES") * mmap.PAGESIZE // 2)
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(-(-size // mmap.PAGESIZE))


class Meter:
    """Takes the one measurement of a process."""

    def __init__(self, source: Path, output: Path, *, cold: bool, large: bool) -> None:
        self.source = source
        self.output = output
        self.cold = cold
        #: Files that the contender made, and that are to be as warm as the source.
        self.also_read: list[Path] = []
        self.seconds: float | None = None
        self.peak_bytes: int | None = None
        #: What the block asked the system to read, and what the disk then gave.
        self.asked_bytes = self.disk_bytes = 0
        #: Shown beside the contender.
        self.note = ""
        #: Shown there too: a format, such as "{:.0f} MB", and the highest value of all the runs.
        self.amounts: dict[str, float] = {}
        self._large = large

    def prepare(self) -> None:
        files = [self.source, *self.also_read]
        for file in files:
            (evict if self.cold else cache)(file)
        # Eight ranks that each did this could run out of memory.
        if self._large and os.environ.get("RANK", "0") == "0":
            settle_memory()
            # A machine that reclaims idle pages may have dropped some meanwhile.
            for file in [] if self.cold else files:
                cache(file)

    @contextlib.contextmanager
    def timed(self, barrier: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Measure the block's time, and how far it raises the resident set."""
        self.prepare()
        barrier()
        asked, disk = _bytes_read()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        resident = _status_bytes("VmRSS")
        start = time.perf_counter()
        yield
        barrier()
        self.seconds = time.perf_counter() - start
        self.asked_bytes, self.disk_bytes = _bytes_read()[0] - asked, _bytes_read()[1] - disk
        self.peak_bytes = max(0, _status_bytes("VmHWM") - resident)

    def run(self, command: list[str | Path]) -> bytes:
        """Measure a whole process, and return what it prints.

        Its peak counts this one's few megabytes, which it starts as a copy of.
        """
        self.prepare()
        Path("/proc/self/clear_refs").write_text("5")  # or it would inherit this one's peak
        start = time.perf_counter()
        printed = subprocess.check_output(command)
        self.seconds = time.perf_counter() - start
        self.peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        return printed
