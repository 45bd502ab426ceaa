"""`get_slice` indexes as NumPy does, on every back end."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from support import MIB, assert_same, flat_bytes, write_sparse
from tensorkeep import SafetensorError, safe_open
from tensorkeep.numpy import save, save_file

GRID = np.arange(60, dtype="i4").reshape(3, 4, 5)


@pytest.fixture
def sliceable(framework, backend, path):
    def open_slice(array):
        path.unlink(missing_ok=True)
        save_file({"a": array}, path, durable=False)
        return safe_open(path, framework.name, backend=backend).get_slice("a")

    return open_slice


@given(
    shape=arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6),
    dtype=st.sampled_from(["u1", "f2", "i4", "c8"]),
    data=st.data(),
)
def test_any_basic_index_gives_what_numpy_gives(shape, dtype, data, sliceable, framework):
    array = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    lazy = sliceable(array)
    for _ in range(3):
        index = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
        assert_same({"a": lazy[index]}, {"a": framework.make(array[index])})


@pytest.mark.parametrize(
    "index",
    [
        np.s_[3:1],
        np.s_[-99:99, 99:],
        np.s_[:: 10**30, -(10**30) : 10**30, :: -(10**30)],
        np.s_[None, ..., None, -1],
        np.s_[np.int64(1), np.uint8(1) : np.int8(-1)],
        (),
        [],
        [2, 0],
        np.s_[1:, [0, 3]],
        np.array([True, False, True]),
        np.array(1),
        True,
    ],
    ids=str,
)
def test_unusual_indices_give_what_numpy_gives(index, sliceable, framework):
    assert_same({"a": sliceable(GRID)[index]}, {"a": framework.make(GRID[index])})


def test_slices_of_many_tiles_give_what_numpy_gives(sliceable):
    array = np.arange(5 * 700 * 1201, dtype="i4").reshape(5, 700, 1201)
    lazy = sliceable(array)
    for index in np.s_[1:, ::-1], np.s_[..., 600:], np.s_[::2, 3::3, ::-2], np.s_[:, :, 7], 3:
        assert np.array_equal(np.asarray(lazy[index]), array[index]), index


def test_slices_equal_the_reference(sliceable, framework, backend, path):
    ours = sliceable(GRID)
    with safetensors.safe_open(path, framework.name, backend=backend) as file:
        theirs = file.get_slice("a")
        assert (ours.get_shape(), ours.get_dtype()) == (theirs.get_shape(), theirs.get_dtype())
        for index in np.s_[:], np.s_[1:, :2], np.s_[..., -1], np.s_[0, 1, 2], np.s_[:, ::2]:
            assert_same({"a": ours[index]}, {"a": theirs[index]})


@pytest.mark.parametrize(
    "index",
    [3, -4, 10**30, (0, 0, 0, 0), (..., ...), np.s_[::0], 1.5, "x", [7], np.s_[[0], ::0]],
    ids=str,
)
def test_a_bad_index_is_every_error_that_the_reference_may_raise(index, sliceable):
    with pytest.raises(SafetensorError, match="Error during slicing") as raised:
        sliceable(GRID)[index]
    assert isinstance(raised.value, IndexError)
    assert isinstance(raised.value, ValueError)


@given(arrays.basic_indices((3, 5, 6)))
def test_f4_in_numpy_takes_any_index(backend, path, index):
    array = (np.arange(90, dtype="u1") % 16).reshape(3, 5, 6).view(ml_dtypes.float4_e2m1fn)
    if not path.exists():
        path.write_bytes(save({"q": array}))
    part = safe_open(path, "np", backend=backend).get_slice("q")[index]
    assert_same({"q": part}, {"q": np.asarray(array[index])})


def test_f4_in_torch_is_indexed_by_value_and_cut_between_pairs(backend, path):
    save_file({"q": np.arange(16, dtype="u1").reshape(2, 8).view(ml_dtypes.float4_e2m1fn)}, path)
    lazy = safe_open(path, "pt", backend=backend).get_slice("q")
    assert flat_bytes(lazy[:, 2:6]).tobytes() == b"\x32\x54\xba\xdc"
    for index in np.s_[:, 1:3], np.s_[:, :3], np.s_[:, ::2], np.s_[0, 0], np.s_[np.array(1), 2:4]:
        with pytest.raises(SafetensorError):
            lazy[index]


@pytest.mark.parametrize("index", [np.s_[5], np.s_[:, :16], np.s_[::-16, -4096:]], ids=str)
def test_a_slice_reads_little_more_than_it_needs(index, path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    write_sparse(path, {"a": (256, MIB)})
    lazy = safe_open(path, "np", backend="pread").get_slice("a")
    before = bytes_read()
    part = lazy[index]
    assert bytes_read() - before < part.nbytes + 2 * MIB
