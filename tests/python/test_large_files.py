"""Files and headers at the limits, and the memory that they take."""

import os

import numpy as np
import pytest

from support import GIB, MIB, file_bytes, run_python, write_sparse
from system_needs import posix_only
from tensorkeep import safe_open
from tensorkeep.numpy import load_file, save_file


@posix_only("sparse files")
def test_a_file_larger_than_memory_gives_tensors_and_slices(framework, backend, path):
    rows = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // GIB + 1
    start = write_sparse(path, {"huge": (rows, GIB), "last": (4,)})
    with path.open("r+b") as raw:
        raw.seek(start + rows * GIB - 2)
        raw.write(bytes([1, 2, 3, 4, 5, 6]))
    with safe_open(path, framework.name, backend=backend) as file:
        assert file.get_tensor("last").tolist() == [3, 4, 5, 6]
        assert file.get_slice("huge")[-1, -3:].tolist() == [0, 1, 2]
        assert file.get_slice("huge")[::-1, -1].tolist() == [2] + [0] * (rows - 1)
        if backend == "mmap":
            assert file.get_tensor("huge")[-1, -1] == 2


def fill(item, around):
    """Repeat `item`, which may have a place for a number, until a header has nearly 100 MB."""
    numbered = b"%" in item
    count = 99_000_000 // (len(item % 0 if numbered else item) + 1)
    if numbered:
        return around % (b",".join([item] * count) % tuple(range(count)))
    return around % ((item + b",") * count + item)


HEADERS = {
    "tensors": (b'"%07d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}', b"{%s}"),
    "dimensions": (b"0,0,0,0", b'{"a":{"dtype":"U8","shape":[%s],"data_offsets":[0,0]}}'),
    "unknown_field": (b"[],{}", b'{"a":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"x":[%s]}}'),
    "metadata": (b'"%07x":""', b'{"__metadata__":{%s}}'),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", HEADERS)
def test_a_100_mb_header_takes_a_small_multiple_of_its_size(kind, path):
    size = path.write_bytes(file_bytes(fill(*HEADERS[kind])))
    growth = run_python(
        """
        import sys, tensorkeep.numpy
        before = peak_memory()
        tensorkeep.safe_open(sys.argv[1], "np")
        print(peak_memory() - before)
        """,
        path,
    )
    assert int(growth) < 10 * size


@pytest.mark.parametrize(("backend", "limit"), [("mmap", 8 * MIB), ("pread", 1.05 * 512 * MIB)])
def test_loading_takes_no_more_memory_than_the_tensors(backend, limit, path):
    write_sparse(path, {str(number): (8 * MIB,) for number in range(64)})
    growth = run_python(
        """
        import sys, tensorkeep.numpy
        tensorkeep.set_num_threads(2)
        before = peak_memory()
        tensors = tensorkeep.numpy.load_file(sys.argv[1], backend=sys.argv[2])
        print(peak_memory() - before)
        """,
        path,
        backend,
    )
    assert int(growth) < limit


def test_more_tensors_than_a_process_has_mappings_load(backend, path):
    values = np.arange(70_000)
    save_file({str(value): values[value : value + 1] for value in values}, path, durable=False)
    loaded = load_file(path, backend=backend)
    assert {name: array.item() for name, array in loaded.items()} == {
        str(value): value for value in values
    }


def test_repeated_reads_stay_separate_once_mappings_run_short(path):
    write_sparse(path, {"a": (64 << 10,)})
    with safe_open(path, "np", backend="mmap") as file:
        held = [file.get_tensor("a") for _ in range(17_000)]
    assert len({array.ctypes.data for array in held}) == len(held)
