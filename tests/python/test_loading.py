"""Loaded tensors: whose memory they are, and how long they last."""

import copy
import gc
import os
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import tensorkeep.numpy
import tensorkeep.torch
from support import ML_DTYPES, assert_same, entry, file_bytes, flat_bytes, mapped_file
from system_needs import IS_WINE, linux_only
from tensorkeep import safe_open


@pytest.fixture
def tensors(framework, path):
    made = {"large": framework.make(np.arange(100_000)), "small": framework.make([1.5, 2.5])}
    framework.reference.save_file(made, path)
    return made


@pytest.mark.parametrize(("backend", "mapped"), [(None, True), ("mmap", True), ("pread", False)])
def test_the_back_end_decides_whether_tensors_are_mapped(backend, mapped, framework, tensors, path):
    loaded = framework.ours.load_file(path, backend=backend)
    assert_same(loaded, tensors)
    assert {mapped_file(each) for each in loaded.values()} == {path if mapped else None}


def test_writing_into_a_tensor_changes_no_file_and_no_other_load(framework, backend, tensors, path):
    content = path.read_bytes()
    other = framework.ours.load_file(path, backend=backend)
    with safe_open(path, framework.name, backend=backend) as file:
        for name, expected in tensors.items():
            for read in (file.get_tensor, lambda name: file.get_slice(name)[:]) * 2:
                tensor = read(name)
                assert_same({name: tensor}, {name: expected})
                tensor[:] = 0
        assert_same(file.get_tensors(), tensors)
    assert_same(other, tensors)
    assert path.read_bytes() == content


def test_tensors_from_bytes_are_copies(framework, tensors, path):
    content = bytearray(path.read_bytes())
    loaded = framework.ours.load(content)
    content[:] = bytes(len(content))
    content.clear()
    assert_same(loaded, tensors)


def test_tensors_and_slices_outlive_the_file(framework, backend, tensors, path):
    with safe_open(path, framework.name, backend=backend) as file:
        small, lazy = file.get_tensor("small"), file.get_slice("large")
    del file
    path.unlink()
    assert_same({"small": small, "large": lazy[:]}, tensors)


@pytest.mark.usefixtures("tensors")
@linux_only("/proc")
def test_tensors_hold_no_descriptor_and_free_their_mapping(framework, backend, path):
    loaded = framework.ours.load_file(path, backend=backend)
    assert str(path) not in {os.path.realpath(each) for each in os.scandir("/proc/self/fd")}
    del loaded
    with open("/proc/self/maps") as maps:
        assert str(path) not in maps.read()


def test_loaded_tensors_can_be_copied_pickled_and_saved(framework, backend, tensors, path):
    loaded = framework.ours.load_file(path, backend=backend)
    assert_same(copy.deepcopy(loaded), tensors)
    assert_same(pickle.loads(pickle.dumps(loaded)), tensors)
    assert framework.reference.save(loaded) == path.read_bytes()


def test_a_file_replaced_after_opening_gives_its_old_tensors(framework, backend, tensors, path):
    with safe_open(path, framework.name, backend=backend) as file:
        framework.ours.save_file({"other": framework.make(np.ones(200_000))}, path)
        assert_same(file.get_tensors(), tensors)
        assert_same({name: file.get_slice(name)[...] for name in tensors}, tensors)


@pytest.mark.skipif(IS_WINE, reason="Wine cannot replace an open file in one step")
def test_a_file_replaced_while_opening_is_never_mixed(backend, path):
    def write(version):
        array = np.full(1000 * version, version)
        tensorkeep.numpy.save_file({str(version): array}, path, durable=False)

    write(1)
    writer = threading.Thread(target=lambda: [write(1 + turn % 2) for turn in range(200)])
    writer.start()
    seen = set()
    while writer.is_alive() or not seen:
        ((name, array),) = tensorkeep.numpy.load_file(path, backend=backend).items()
        seen.add((name, array.size, array.min(), array.max()))
    assert seen <= {("1", 1000, 1, 1), ("2", 2000, 2, 2)}


@pytest.mark.parametrize("misalign", [1, 3, 4])
def test_unaligned_data_stays_mapped_or_is_read_aligned(misalign, framework, backend, path):
    values = np.arange(50_000.0)
    header = {"a": entry("F64", values.shape, 0, values.nbytes)}
    path.write_bytes(file_bytes(header, values.tobytes(), misalign))
    loaded = framework.ours.load_file(path, backend=backend)["a"]
    assert (loaded * 2).tolist() == (values * 2).tolist()
    assert np.asarray(loaded).flags.aligned == (backend == "pread")
    assert mapped_file(loaded) == (path if backend == "mmap" else None)


def test_null_metadata_scalars_and_empty_tensors_load(framework, backend, path):
    header = {
        "__metadata__": None,
        "scalar": entry("I8", [], 0, 1),
        "empty": entry("F64", [3, 0], 1, 1),
    }
    path.write_bytes(file_bytes(header, b"\x07"))
    expected = {"scalar": framework.make(np.int8(7)), "empty": framework.make(np.zeros((3, 0)))}
    with safe_open(path, framework.name, backend=backend) as file:
        assert file.metadata() is None
        assert_same(file.get_tensors(), expected)
        assert_same({name: file.get_tensor(name) for name in expected}, expected)


@pytest.mark.parametrize("name", ML_DTYPES.values())
def test_numpy_gets_narrow_floats_through_ml_dtypes(name, backend, path):
    tensor = torch.tensor([0.25, 1, 2, 64]).to(getattr(torch, name))
    safetensors.torch.save_file({"a": tensor}, path)
    array = tensorkeep.numpy.load_file(path, backend=backend)["a"]
    assert array.dtype == getattr(ml_dtypes, name)
    assert array.astype("f4").tolist() == [0.25, 1, 2, 64]
    assert tensorkeep.numpy.save({"a": array}) == path.read_bytes()


def test_f4_is_values_in_numpy_and_pairs_in_torch(backend, path):
    path.write_bytes(file_bytes({"q": entry("F4", [2, 2], 0, 2)}, b"\x21\xf7"))
    array = tensorkeep.numpy.load_file(path, backend=backend)["q"]
    pairs = tensorkeep.torch.load_file(path, backend=backend)["q"]
    assert array.dtype == ml_dtypes.float4_e2m1fn
    assert array.astype("f4").tolist() == [[0.5, 1], [6, -6]]
    assert (pairs.dtype, pairs.shape) == (torch.float4_e2m1fn_x2, (2, 1))
    assert flat_bytes(pairs).tobytes() == b"\x21\xf7"
    assert tensorkeep.numpy.save({"q": array}) == safetensors.torch.save({"q": pairs})


@pytest.mark.usefixtures("tensors")
@pytest.mark.parametrize("enabled", [False, True])
def test_loading_leaves_the_garbage_collector_as_it_was(enabled, framework, backend, path):
    (gc.enable if enabled else gc.disable)()
    try:
        framework.ours.load_file(path, backend=backend)
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_an_empty_torch_tensor_can_be_resized(path, backend):
    tensorkeep.torch.save_file({"empty": torch.zeros(0)}, path)
    assert tensorkeep.torch.load_file(path, backend=backend)["empty"].resize_(3).shape == (3,)
