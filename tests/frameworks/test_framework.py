"""One suite for JAX, TensorFlow, MLX and Paddle; TEST_FRAMEWORK names the module.

Each framework must write the bytes that NumPy does and read them back, so any two agree.
"""

import importlib
import inspect
import os
import subprocess
import sys
import warnings
from pathlib import Path

import framework_kinds
import numpy as np
import pytest
import safetensors.numpy
from framework_kinds import dtype_named

import tensorkeep
import tensorkeep.numpy

NAME = os.environ.get("TEST_FRAMEWORK", "flax")
ours = importlib.import_module(f"tensorkeep.{NAME}")
reference = importlib.import_module(f"safetensors.{NAME}")


@pytest.fixture
def kind():
    yield getattr(framework_kinds, NAME)()
    if NAME == "flax":
        sys.modules["jax"].config.update("jax_enable_x64", False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def random_bits(name, shape):
    dtype = dtype_named(name)
    limit = {"bool": 2, "float4_e2m1fn": 16}.get(name, 256)
    size = int(np.prod(shape)) * dtype.itemsize
    return (
        np.random.default_rng(0).integers(limit, size=size, dtype="u1").view(dtype).reshape(shape)
    )


def every_kind_of_array(dtypes):
    shapes = [(6, 10), (), (0, 2)]
    return {
        f"{name}{shape}": random_bits(name, shape)
        for name in dtypes
        for shape in shapes
        if shape or name != "float4_e2m1fn"
    }


def assert_equal(kind, tensors, arrays):
    assert tensors.keys() == arrays.keys()
    for name, wanted in arrays.items():
        assert isinstance(tensors[name], kind.kind), name
        got = kind.to_numpy(tensors[name])
        assert (got.dtype, got.shape, got.tobytes()) == (
            wanted.dtype,
            wanted.shape,
            wanted.tobytes(),
        ), name


@pytest.mark.parametrize("backend", [None, "mmap", "pread"])
def test_every_dtype_loads_bit_for_bit(kind, backend, path):
    arrays = every_kind_of_array(kind.dtypes)
    tensorkeep.numpy.save_file(arrays, path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert_equal(kind, ours.load_file(path, backend=backend), arrays)
        assert_equal(kind, ours.load(path.read_bytes()), arrays)


def test_every_dtype_saves_as_numpy_saves_it(kind, path):
    arrays = every_kind_of_array(kind.dtypes)
    tensors = {name: kind.make(array) for name, array in arrays.items()}
    ours.save_file(tensors, path, {"a": "b"})
    assert path.read_bytes() == tensorkeep.numpy.save(arrays, {"a": "b"})
    assert ours.save(tensors, {"a": "b"}) == path.read_bytes()
    assert all(isinstance(tensor, kind.kind) for tensor in tensors.values())


def test_files_cross_to_and_from_the_reference(kind, path):
    arrays = {name: random_bits(name, (3, 4)) for name in ("float32", "float16", "int32", "uint8")}
    tensors = {name: kind.make(array) for name, array in arrays.items()}
    assert ours.save(tensors) == reference.save(dict(tensors))
    ours.save_file(tensors, path)
    assert_equal(kind, reference.load_file(str(path)), arrays)


def test_the_functions_take_the_references_arguments():
    for name in ("save", "save_file", "load", "load_file"):
        wanted = list(inspect.signature(getattr(reference, name)).parameters)
        assert list(inspect.signature(getattr(ours, name)).parameters)[: len(wanted)] == wanted


def test_a_transposed_tensor_saves_its_values(kind):
    for name in ("float32", "bfloat16"):
        array = np.arange(12, dtype="f4").reshape(3, 4).astype(dtype_named(name))
        saved = ours.save({"t": kind.transposed(kind.make(array))})
        assert saved == tensorkeep.numpy.save({"t": array.T})


def test_safe_open_and_open_give_slices_that_compute(kind, path):
    array = np.arange(60, dtype="f4").reshape(6, 10)
    safetensors.numpy.save_file({"w": array}, path)
    for name in kind.names:
        for backend in ("mmap", "pread"):
            with tensorkeep.safe_open(path, name, backend=backend) as file:
                parts = {"rows": file.get_slice("w")[1:3] + 1, "cut": file.get_slice("w")[::-2, 3]}
            assert_equal(kind, parts, {"rows": array[1:3] + 1, "cut": array[::-2, 3]})
        assert_equal(kind, tensorkeep.open(path, name).load(), {"w": array})


def test_a_load_casts_to_the_frameworks_own_dtype(kind, path):
    array = np.linspace(-3, 3, 64, dtype="f4")
    safetensors.numpy.save_file({"w": array}, path)
    wanted = array.astype(dtype_named("bfloat16"))
    assert_equal(kind, ours.load_file(path, dtype=kind.make(wanted).dtype), {"w": wanted})


def test_the_streaming_writer_takes_the_frameworks_tensors(kind, path):
    array = random_bits("bfloat16", (4, 4))
    tensor = kind.make(array)
    with tensorkeep.Writer(path, {"w": (tensor.dtype, tensor.shape)}) as writer:
        writer.write("w", tensor)
    assert path.read_bytes() == tensorkeep.numpy.save({"w": array})


def is_mapped_from(path, address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(part, 16) for part in line.split()[0].split("-"))
        if start <= address < end:
            return line.endswith(str(path))
    raise AssertionError("the address is not mapped at all")


def test_aligned_data_is_mapped_on_request(kind, path):
    if not kind.address:
        pytest.skip("this framework copies what it is given")
    array = np.ones(1 << 16, "f4")
    files = (tensorkeep.numpy.save({"w": array}, {"pad": "x" * size}) for size in range(64))
    path.write_bytes(next(data for data in files if len(data) % 64 == 0))
    mapped, default = ours.load_file(path, backend="mmap"), ours.load_file(path)
    assert is_mapped_from(path, kind.address(mapped["w"]))
    assert is_mapped_from(path, kind.address(default["w"])) == (NAME == "paddle")


def test_a_dtype_that_the_framework_lacks_is_named(kind, path):
    if "float8_e8m0fnu" in kind.dtypes:
        pytest.skip("this framework has them all")
    tensorkeep.numpy.save_file({"scales": random_bits("float8_e8m0fnu", (2,))}, path)
    with pytest.raises(tensorkeep.SafetensorError, match=r"scales.*no type for F8_E8M0"):
        ours.load_file(path)


@pytest.mark.skipif(NAME != "paddle", reason="only Paddle confuses the two")
def test_u16_is_never_taken_for_bfloat16(path):
    safetensors.numpy.save_file({"ids": np.ones(2, "u2")}, path)
    with pytest.raises(tensorkeep.SafetensorError, match=r"ids.*no type for U16"):
        ours.load_file(path)


def test_a_value_that_is_no_tensor_is_named_and_nothing_is_written(path):
    with pytest.raises(ValueError, match="`bias`"):
        ours.save_file({"bias": [1.0]}, path)
    assert not path.exists()


@pytest.mark.skipif(NAME != "flax", reason="only JAX narrows")
@pytest.mark.parametrize("name", ["float64", "int64", "uint64"])
def test_narrowing_warns(name, path):
    safetensors.numpy.save_file({"w": np.ones(2, name)}, path)
    with pytest.warns(UserWarning, match=f"narrows {name}.*jax_enable_x64"):
        assert ours.load_file(path)["w"].dtype.itemsize == 4


@pytest.mark.parametrize(
    ("module", "hidden", "package"),
    [
        ("torch", "torch", "torch"),
        ("flax", "jax", "jax"),
        ("tensorflow", "tensorflow", "tensorflow"),
        ("mlx", "mlx", "'mlx[cpu]'"),
        ("paddle", "paddle", "paddlepaddle"),
    ],
)
def test_a_missing_framework_says_what_to_install(module, hidden, package):
    code = f"import sys; sys.modules[{hidden!r}] = None; import tensorkeep.{module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "ModuleNotFoundError" in done.stderr
    assert f"`pip install {package}`" in done.stderr


def test_lazy_tensors_mix_with_the_frameworks_own(kind, path):
    values = np.arange(12, dtype="float32").reshape(3, 4)
    own = kind.make(values)
    ours.save_file({"old": own}, path)
    lazy = tensorkeep.open(path, kind.names[0])["old"]
    mixed = tensorkeep.weighted_sum([lazy, own], [2, 1])
    edits = {"grown": tensorkeep.concatenate([lazy, own]), "sum": mixed.T, "own": own}
    ours.save_file(edits, path)
    expected = {"grown": np.concatenate([values, values]), "sum": 3 * values.T, "own": values}
    assert_equal(kind, ours.load_file(path), {name: each.copy() for name, each in expected.items()})
