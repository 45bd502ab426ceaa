"""`load_file(dtype=...)`."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorkeep.numpy
import tensorkeep.torch
from support import MIB, ML_DTYPES, assert_same, entry, file_bytes, flat_bytes, mapped_file
from tensorkeep.torch import load_file, save_file

WIDE = ["float64", "float32", "float16", "bfloat16"]
FP8 = [name for name in ML_DTYPES.values() if name.startswith("float8")]


def patterns(name):
    """Every 16-bit pattern; for wider types, those values, their neighbours and random bits."""
    bits = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16)
    dtype = getattr(torch, name)
    if dtype.itemsize == 2:
        return bits.view(dtype)
    narrow = torch.cat([bits.view(torch.float16).to(dtype), bits.view(torch.bfloat16).to(dtype)])
    exact = torch.cat([narrow, (narrow[1:] + narrow[:-1]) / 2])
    nudged = [exact.nextafter(torch.tensor(way, dtype=dtype)) for way in (-torch.inf, torch.inf)]
    noise = np.frombuffer(np.random.default_rng(0).bytes(MIB), name)
    return torch.cat([exact, *nudged, torch.from_numpy(noise.copy())])


@pytest.mark.parametrize("target", WIDE + FP8)
@pytest.mark.parametrize("source", WIDE)
def test_a_cast_equals_torch(source, target, path):
    values, dtype = patterns(source), getattr(torch, target)
    save_file({"a": values}, path, durable=False)
    limit = 448 if target == "float8_e4m3fn" else torch.inf
    expected = values.clamp(-limit, limit).to(dtype)
    numbers = ~expected.double().isnan()
    for backend in ("mmap", "pread"):
        loaded = load_file(path, backend=backend, dtype=dtype)["a"]
        assert loaded.dtype == dtype
        assert torch.equal(~loaded.double().isnan(), numbers)
        assert_same({"a": loaded[numbers]}, {"a": expected[numbers]})
    array = tensorkeep.numpy.load_file(path, dtype=target)["a"]
    assert array.dtype.name == target
    assert np.array_equal(flat_bytes(array), flat_bytes(loaded))


@pytest.mark.parametrize("name", FP8)
def test_a_cast_leaves_integers_fp8_weights_and_their_scales(name, backend, path):
    kept = {
        "ids": torch.arange(4),
        "mask": torch.tensor([True]),
        "phase": torch.tensor([1j]),
        "proj.weight": torch.arange(256).to(torch.uint8).view(getattr(torch, name)),
        "proj.weight_scale_inv": torch.rand(2),
        "proj.input_scale": torch.rand(()),
    }
    cast = {
        "proj.bias": torch.rand(3),
        "norm.scale": torch.rand(3).double(),
        "scalar": torch.rand(()),
        "empty": torch.rand(0, 2),
    }
    save_file(kept | cast, path)
    loaded = load_file(path, backend=backend, dtype=torch.bfloat16)
    assert_same(loaded, kept | {key: tensor.bfloat16() for key, tensor in cast.items()})
    assert list(loaded) == list(load_file(path))


def test_a_tensor_that_needs_no_cast_stays_mapped(path):
    save_file({"half": torch.ones(4).half(), "single": torch.ones(4)}, path)
    loaded = load_file(path, dtype=torch.float16)
    assert (mapped_file(loaded["half"]), mapped_file(loaded["single"])) == (path, None)


def test_unaligned_data_of_many_tiles_is_cast(backend, path):
    values = np.random.default_rng(0).random(3 * MIB + 1, "f4")
    header = {"a": entry("F32", values.shape, 0, values.nbytes)}
    path.write_bytes(file_bytes(header, values.tobytes(), misalign=3))
    loaded = tensorkeep.numpy.load_file(path, backend=backend, dtype=np.float16)
    assert_same(loaded, {"a": values.astype("f2")})


@pytest.mark.parametrize("dtype", [np.float16, "f2", "<f2", "half", float, ml_dtypes.bfloat16])
def test_numpy_takes_any_spelling_of_a_dtype(dtype, path):
    save_file({"a": torch.ones(2)}, path)
    assert tensorkeep.numpy.load_file(path, dtype=dtype)["a"].dtype == np.dtype(dtype)


@pytest.mark.parametrize("dtype", ["int8", "complex64", "bool", ">f2"])
def test_a_dtype_that_is_no_native_float_is_refused(dtype, framework, path):
    save_file({}, path)
    with pytest.raises(ValueError, match="dtype must be"):
        framework.ours.load_file(path, dtype=dtype)


def test_scales_stay_when_their_weight_is_in_another_shard_or_module(path):
    names = ["a.weight_scale_inv", "b.input_scale", "c.quantizer.scale", "d.norm.scale"]
    tensors = {name: torch.tensor([1.2e-8]) for name in names}
    tensorkeep.torch.save_file(tensors | {"c.weight": torch.ones(1).to(torch.float8_e4m3fn)}, path)
    loaded = tensorkeep.torch.load_file(path, dtype=torch.float16)
    assert [loaded[name].itemsize for name in names] == [4, 4, 4, 2]
