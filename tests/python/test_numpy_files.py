"""What NumPy writes, read without NumPy's reader."""

import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest

import tensorkeep
from pickle_support import refusal, zip_bytes
from support import PLAIN_DTYPES, assert_same


def arrays():
    values = np.arange(2 * 30 * 20).reshape(2, 30, 20) % 251
    typed = {name: values.astype(name) for name in PLAIN_DTYPES.values()}
    typed["complex64"] *= 1 + 2j
    return {
        **typed,
        **{f"{name}/fortran": np.asfortranarray(array) for name, array in typed.items()},
        **{
            f"{name}/big": array.astype(array.dtype.newbyteorder(">"))
            for name, array in typed.items()
        },
        "transposed": typed["float32"].transpose(1, 2, 0),
        "bfloat16": values.astype(ml_dtypes.bfloat16),
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3)),
    }


def native(tensors):
    return {name: array.astype(array.dtype.newbyteorder("=")) for name, array in tensors.items()}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_gives_every_array(save, tmp_path):
    save(tmp_path / "a.npz", **arrays())
    assert_same(tensorkeep.open(tmp_path / "a.npz").load(), native(arrays()))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_an_npy_gives_one_tensor(version):
    for array in arrays().values():
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version)
        file.seek(0)
        assert_same(tensorkeep.open(file).load(), native({"tensor": array}))


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_arrays_open_in_every_protocol(protocol, tmp_path):
    tensors = arrays() | {"long": np.random.default_rng(0).random(40_000)}
    (tmp_path / "weights").write_bytes(pickle.dumps(tensors, protocol))
    checkpoint = tensorkeep.open(tmp_path / "weights")
    assert_same(checkpoint.load(), native(tensors))
    assert np.array_equal(checkpoint["long"][30_001:], tensors["long"][30_001:])
    assert checkpoint.unsafe_imports == []


def test_the_escapes_of_python_2_are_read(tmp_path):
    data = bytes(range(256))
    dtype = b"cnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntb"
    state = b"(I1\n(L256L\nt" + dtype + b"I00\nS" + repr(data)[1:].encode() + b"\ntb"
    array = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR" + state
    (tmp_path / "old.pkl").write_bytes(b"(dS'a\\tb'\n" + array + b"s.")
    expected = pickle.loads((tmp_path / "old.pkl").read_bytes(), encoding="latin1")
    assert_same(tensorkeep.open(tmp_path / "old.pkl").load(), expected)


def test_object_arrays_give_the_arrays_inside(tmp_path):
    ragged = np.array([np.arange(2), np.arange(3)], dtype=object)
    np.savez_compressed(
        tmp_path / "a.npz", net={"conv": {"w": np.ones(2)}, "name": "x"}, ragged=ragged, words=["a"]
    )
    checkpoint = tensorkeep.open(tmp_path / "a.npz")
    assert_same(
        checkpoint.load(), {"net.conv.w": np.ones(2), "ragged.0": ragged[0], "ragged.1": ragged[1]}
    )
    assert set(checkpoint.skipped) == {"net.name", "words"}


def test_several_pickles_in_one_file_all_open(tmp_path):
    (tmp_path / "a.pkl").write_bytes(b"".join(pickle.dumps({"w": np.full(1, n)}) for n in (1, 2)))
    assert tensorkeep.open(tmp_path / "a.pkl").load() == {"w": 1, "pickle2.w": 2}


def test_a_large_deflated_array_is_read_in_any_order(tmp_path):
    array = np.random.default_rng(0).integers(9, size=(2500, 2000), dtype="i4")
    np.savez_compressed(tmp_path / "a.npz", c=array, f=array.T)
    checkpoint = tensorkeep.open(tmp_path / "a.npz")
    for row in (2400, 5, 2000, 1800, 2499, 0, 1200):
        assert np.array_equal(checkpoint["c"][row], array[row])
    assert_same(checkpoint.load(), {"c": array, "f": array.T})


@pytest.mark.parametrize("array", [np.ones(1, "c16"), np.ma.masked_array([1.0], [True])])
def test_numbers_that_cannot_be_stored_are_refused_by_name(array, tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"fine": np.ones(1), "odd": array}))
    assert "'odd'" in refusal(tmp_path / "a.pkl")


def test_a_zip_of_something_else_says_so(tmp_path):
    (tmp_path / "a.zip").write_bytes(zip_bytes({"readme.txt": b"x"}, zipfile.ZIP_DEFLATED))
    assert "holds no weights" in refusal(tmp_path / "a.zip")
    named = (tmp_path / "a.zip").rename(tmp_path / "a.npz")
    assert "neither a PyTorch checkpoint nor a NumPy" in refusal(named)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("shape", [(16, 16), (37, 300), (5000, 1100), (3, 2100, 40)])
def test_large_and_ragged_transpositions_are_exact(dtype, shape, tmp_path):
    values = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
    np.save(tmp_path / "a.npy", np.asfortranarray(values))
    lazy = tensorkeep.open(tmp_path / "a.npy")["tensor"]
    assert np.array_equal(lazy.load(), values)
    assert np.array_equal(lazy[1:35, ::-1], values[1:35, ::-1])
