"""What is saved, whatever the layout in memory, and what is refused."""

import os

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import tensorkeep
import tensorkeep.numpy
import tensorkeep.torch
from support import GIB, MIB, assert_same, header_of, run_python

NUMPY_LAYOUTS = {
    "transposed": lambda a: a.transpose(2, 0, 1),
    "fortran": np.asfortranarray,
    "sliced": lambda a: a[1:, ::2, 1:-1],
    "reversed": lambda a: a[::-1, :, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[0, :, :1], a.shape),
    "big_endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "big_endian_reversed": lambda a: a.astype(a.dtype.newbyteorder(">")).T[::-1],
    "big_endian_scalar": lambda a: np.array(a[1, 1, 1], a.dtype.newbyteorder(">")),
    "record_field": lambda a: np.rec.fromarrays([np.zeros(a.shape, "u1"), a])["f1"],
    "windows": lambda a: np.lib.stride_tricks.sliding_window_view(a, 2, axis=1),
    "empty": lambda a: a[::-1, :0],
}
TORCH_LAYOUTS = {
    "transposed": lambda t: t.T,
    "sliced": lambda t: t[1:, ::2],
    "offset": lambda t: t[2:],
    "expanded": lambda t: t[:1].expand(5, -1),
    "conjugate": lambda t: t.conj(),
    "conjugate_transposed": lambda t: t.mH,
    "negative": lambda t: t.conj().imag,
    "parameter": torch.nn.Parameter,
    "in_a_graph": lambda t: t.requires_grad_() * 2,
}


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c8"])
@pytest.mark.parametrize("layout", NUMPY_LAYOUTS)
def test_numpy_arrays_are_saved_by_their_logical_values(layout, dtype, path):
    values = np.arange(60).reshape(3, 4, 5)
    array = NUMPY_LAYOUTS[layout]((values + 2j if dtype == "c8" else values).astype(dtype))
    expected = safetensors.numpy.save({"a": np.array(array, dtype, order="C")})
    tensorkeep.numpy.save_file({"a": array}, path)
    assert path.read_bytes() == tensorkeep.numpy.save({"a": array}) == expected


@pytest.mark.parametrize("layout", NUMPY_LAYOUTS)
def test_layouts_hold_across_many_tiles(layout, path):
    array = NUMPY_LAYOUTS[layout](np.arange(7 * 601 * 613, dtype="i4").reshape(7, 601, 613))
    tensorkeep.numpy.save_file({"a": array}, path, durable=False)
    assert np.array_equal(safetensors.numpy.load_file(path)["a"], array)


@pytest.mark.parametrize("layout", TORCH_LAYOUTS)
def test_torch_views_are_saved_by_their_logical_values(layout):
    view = TORCH_LAYOUTS[layout](torch.arange(24.0).reshape(4, 6) * (1 + 2j))
    loaded = safetensors.torch.load(tensorkeep.torch.save({"a": view}))["a"]
    assert loaded.tolist() == view.tolist()


def test_strided_f4_pairs_are_saved_whole():
    pairs = torch.arange(24, dtype=torch.uint8).reshape(4, 6).T
    saved = tensorkeep.torch.save({"q": pairs.view(torch.float4_e2m1fn_x2)})
    assert saved == safetensors.torch.save({"q": pairs.contiguous().view(torch.float4_e2m1fn_x2)})


def freed_tensor():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("module", "make", "error"),
    [
        (tensorkeep.torch, lambda: torch.eye(2).to_sparse(), ValueError),
        (tensorkeep.torch, lambda: torch.eye(2).to_sparse_csr(), ValueError),
        (tensorkeep.torch, lambda: torch.nested.nested_tensor([torch.ones(1)]), ValueError),
        (tensorkeep.torch, lambda: torch.empty(2, device="meta"), NotImplementedError),
        (tensorkeep.torch, lambda: torch.ones(2, dtype=torch.complex128), KeyError),
        (tensorkeep.torch, freed_tensor, ValueError),
        (tensorkeep.torch, lambda: torch._efficientzerotensor(3), ValueError),
        (tensorkeep.torch, torch.nn.UninitializedParameter, ValueError),
        (tensorkeep.torch, lambda: np.ones(2), ValueError),
        (tensorkeep.torch, lambda: None, ValueError),
        (tensorkeep.numpy, lambda: np.array([{}, None]), tensorkeep.SafetensorError),
        (tensorkeep.numpy, lambda: np.array(["text"]), tensorkeep.SafetensorError),
        (tensorkeep.numpy, lambda: np.zeros(2, "i4,f4"), tensorkeep.SafetensorError),
        (tensorkeep.numpy, lambda: np.zeros(2, "M8[s]"), tensorkeep.SafetensorError),
        (tensorkeep.numpy, lambda: np.ma.array([1, 2], mask=[0, 1]), ValueError),
        (
            tensorkeep.numpy,
            lambda: np.zeros(3, ml_dtypes.float4_e2m1fn),
            tensorkeep.SafetensorError,
        ),
        (tensorkeep.numpy, lambda: [1, 2], ValueError),
    ],
)
def test_an_unsavable_value_is_named_and_nothing_is_written(module, make, error, path):
    with pytest.raises(error, match="culprit"):
        module.save_file({"culprit": make()}, path)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("metadata", [None, {}, {"a": "b"}])
def test_no_tensors_make_a_valid_file(framework, metadata, path):
    framework.ours.save_file({}, path, metadata)
    with safetensors.safe_open(path, framework.name) as file:
        assert (file.keys(), file.metadata()) == ([], metadata)


def test_a_tensor_named_like_the_metadata_is_refused(framework, path):
    with pytest.raises(tensorkeep.SafetensorError, match="__metadata__"):
        framework.ours.save_file({"__metadata__": framework.make([1])}, path)
    assert os.listdir(path.parent) == []


def test_a_header_too_large_to_read_is_not_written(path):
    with pytest.raises(tensorkeep.SafetensorError, match="header too large"):
        tensorkeep.numpy.save_file({}, path, {"note": "x" * 100_000_000})
    assert os.listdir(path.parent) == []


def test_the_order_of_the_input_does_not_change_the_bytes():
    tensors = {name: np.ones(2) for name in "hbgafced"}
    metadata = {name: name for name in tensors}
    saved = tensorkeep.numpy.save(tensors, metadata)
    assert saved == tensorkeep.numpy.save(
        dict(reversed(tensors.items())), dict(reversed(metadata.items()))
    )
    assert list(header_of(saved)["__metadata__"]) == sorted(metadata)


@pytest.mark.slow
def test_a_tensor_above_two_gib_is_saved_and_loaded(path):
    array = np.zeros(2 * GIB + 5 * MIB + 3, np.uint8)
    marks = [0, GIB, 2 * GIB - 4097, 2 * GIB - 1, 2 * GIB, array.size - 1]
    array[marks] = range(1, 7)
    tensorkeep.numpy.save_file({"big": array, "z": np.array([9], np.uint8)}, path, durable=False)
    del array
    for backend in ("mmap", "pread"):
        loaded = tensorkeep.numpy.load_file(path, backend=backend)
        assert loaded["big"][marks].tolist() == [1, 2, 3, 4, 5, 6]
        assert np.count_nonzero(loaded["big"]) == 6
        assert_same({"z": loaded["z"]}, {"z": np.array([9], np.uint8)})


def test_saving_makes_no_copy_of_the_model(path):
    growth = run_python(
        """
        import sys, numpy as np, tensorkeep.numpy
        tensors = {"plain": np.ones(1 << 26, "f4"), "strided": np.ones((8192, 8192), "f4")[::-1]}
        before = peak_memory()
        tensorkeep.numpy.save_file(tensors, sys.argv[1])
        print(peak_memory() - before)
        """,
        path,
    )
    assert int(growth) < 128_000_000
