"""One file object, read by several handles, threads and processes."""

import contextlib
import gzip
import io
import mmap
import os
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkeep
from system_needs import posix_only
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file, save

ROWS = np.arange(200, dtype="i4")[:, None].repeat(3000, 1)
DATA = save({"rows": ROWS})

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


class Yielding(io.BytesIO):
    """Lets other threads run between a seek and a read."""

    def read(self, size=-1):
        time.sleep(0.0001)
        return super().read(size)


def written(file):
    file.write(DATA)
    file.seek(0)
    return file


def compressed(path):
    path.write_bytes(gzip.compress(DATA, 1))
    return gzip.open(path)


POSITIONAL = {
    "buffered": lambda path: path.open("rb"),
    "unbuffered": lambda path: path.open("rb", buffering=0),
    "writable": lambda path: written(path.open("w+b")),
    "temporary": lambda _: written(tempfile.NamedTemporaryFile()),  # noqa: SIM115
    "spooled": lambda _: written(tempfile.SpooledTemporaryFile(100)),  # noqa: SIM115
    "mapping": lambda _: written(mmap.mmap(-1, len(DATA))),
    "memory": lambda _: io.BytesIO(DATA),
}
KINDS = POSITIONAL | {"wrapped memory": lambda _: Yielding(DATA), "gzip": compressed}


@pytest.fixture
def opened(path):
    path.write_bytes(DATA)
    with contextlib.ExitStack() as files:
        yield lambda kind: files.enter_context(KINDS[kind](path))


def rows_of(file):
    return tensorkeep.safe_open(file, "np").get_slice("rows")


def has_every_row(rows):
    return all(np.array_equal(rows[at], ROWS[at]) for at in range(len(ROWS)))


def start_child(work):
    if process := os.fork():
        return process
    try:
        os._exit(0 if work() else 1)
    except SafetensorError as error:
        os._exit(2 if "Open the file again in this process" in str(error) else 3)
    finally:
        os._exit(4)


def exit_codes(processes):
    return [os.waitstatus_to_exitcode(os.waitpid(each, 0)[1]) for each in processes]


@pytest.mark.parametrize("kind", KINDS)
def test_two_handles_in_two_threads_get_their_own_rows(kind, opened):
    file = opened(kind)
    first = rows_of(file)
    file.seek(0)
    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(has_every_row, [first, rows_of(file)]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_handle_needs_no_rewinding(kind, opened):
    first = rows_of(file := opened(kind))
    assert np.array_equal(first[3], ROWS[3])
    assert has_every_row(rows_of(file))


@posix_only("fork")
def test_an_object_that_keeps_its_own_bytes_works_after_a_fork():
    class Own:
        def __init__(self):
            self.memory = io.BytesIO(DATA)
            self.read, self.seek, self.tell = self.memory.read, self.memory.seek, self.memory.tell

    rows = rows_of(Own())
    assert exit_codes([start_child(lambda: has_every_row(rows))]) == [0]


def test_two_members_of_one_archive_take_turns():
    archive = Yielding()
    with tarfile.open(fileobj=archive, mode="w") as writer:
        for name in "ab":
            member = tarfile.TarInfo(name)
            member.size = len(DATA)
            writer.addfile(member, io.BytesIO(DATA))
    archive.seek(0)
    with tarfile.open(fileobj=archive) as reader, ThreadPoolExecutor(2) as threads:
        members = [rows_of(reader.extractfile(name)) for name in "ab"]
        assert all(threads.map(has_every_row, members))


@pytest.mark.parametrize("kind", KINDS)
@posix_only("fork")
def test_forked_readers_get_their_own_rows_or_an_error(kind, opened):
    rows = rows_of(opened(kind))
    children = [start_child(lambda: has_every_row(rows)) for _ in range(3)]
    assert has_every_row(rows)
    assert exit_codes(children) == [2 if kind == "gzip" else 0] * 3


@pytest.mark.parametrize("kind", POSITIONAL)
def test_positional_reads_leave_the_position_alone(kind, opened):
    file = opened(kind)
    rows = rows_of(file)
    if hasattr(os, "fork"):
        assert exit_codes([start_child(lambda: has_every_row(rows_of(file)))]) == [0]
    assert has_every_row(rows)
    assert file.read() == DATA


def test_a_buffered_file_is_read_from_where_it_stands_with_its_unflushed_writes(path):
    with path.open("w+b", buffering=2 * len(DATA)) as file:
        file.write(b"lead" + DATA)
        file.seek(4)
        rows = rows_of(file)
        file.seek(4 + len(DATA) - 4)
        file.write(bytes(4))
        assert rows[-1, -2:].tolist() == [199, 0]
    with path.open("rb") as file:
        assert file.read(4) == b"lead"
        assert np.array_equal(load_file(file)["rows"][:-1], ROWS[:-1])


def test_a_subclass_that_changes_the_bytes_is_not_bypassed(path):
    class Inverting(io.FileIO):
        def read(self, size=-1):
            return (~np.frombuffer(super().read(size), "u1")).tobytes()

    path.write_bytes((~np.frombuffer(DATA, "u1")).tobytes())
    with Inverting(path) as file:
        assert np.array_equal(load_file(file)["rows"], ROWS)
