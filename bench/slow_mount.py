"""Show a folder through a read-only FUSE mount that adds a delay to each read, and counts them."""

import contextlib
import ctypes
import functools
import mmap
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

DELAY_US = 5000
# By default libfuse serves ten requests at a time. This leaves the limit to the kernel.
_THREADS = 256


class CannotMountError(Exception):
    pass


class Mount(ctypes.Structure):
    """Memory shared with the server: its counts are live, and a new delay applies at once."""

    _fields_ = [
        (name, ctypes.c_uint64)
        for name in ("delay_us", "reads", "bytes", "in_flight", "most_in_flight")
    ]
    path: Path

    def reset_counts(self) -> None:
        self.reads = self.bytes = self.most_in_flight = 0


def _build(program: Path) -> None:
    command = ["cc", "-O2", str(Path(__file__).with_suffix(".c")), "-lfuse3", "-o", str(program)]
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        detail = getattr(error, "stderr", str(error)).partition("\n")[0]
        raise CannotMountError(f"FUSE needs a C compiler and libfuse3-dev: {detail}") from None


@contextlib.contextmanager
def mounted(folder: Path, delay_us: int = DELAY_US, keep_cache: bool = False) -> Iterator[Mount]:
    """Mount `folder`, with an empty page cache. Mappings must not be read after the block.

    With FUSE's default options, every `open` of a file drops its cached pages. `keep_cache` adds
    the option `kernel_cache`, which keeps them.
    """
    with tempfile.TemporaryDirectory() as scratch:
        program, state, point = (Path(scratch, name) for name in ("slow_mount", "state", "mount"))
        _build(program)
        point.mkdir()
        state.write_bytes(bytes(ctypes.sizeof(Mount)))
        with state.open("r+b") as file:
            mount = Mount.from_buffer(mmap.mmap(file.fileno(), 0))
        mount.path, mount.delay_us = point, delay_us

        options = f"ro,max_threads={_THREADS}" + (",kernel_cache" if keep_cache else "")
        command = [str(program), str(state), "-f", "-o", options, str(point)]
        # In a session of its own, the server outlasts a Ctrl-C for as long as its readers do.
        with subprocess.Popen(
            command, cwd=folder, stderr=subprocess.PIPE, text=True, start_new_session=True
        ) as server:
            try:
                while not os.path.ismount(point):
                    if server.poll() is not None:
                        reason = " ".join(server.communicate()[1].split())
                        raise CannotMountError(f"FUSE cannot mount here: {reason}")
                    time.sleep(0.005)
                yield mount
            finally:
                server.terminate()


@functools.cache
def why_unavailable() -> str | None:
    try:
        with mounted(Path(__file__).parent):
            return None
    except CannotMountError as error:
        return str(error)
