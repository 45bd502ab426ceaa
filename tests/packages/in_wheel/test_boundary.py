"""What crosses between Python, nanobind and the module, on every platform and with only NumPy.

test_dist.py and the release workflow run this in each environment that they install a wheel into.
"""

import array
import io
import json
import shutil
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkeep
from tensorkeep import SafetensorError, _native, safe_open
from tensorkeep.numpy import load, load_file, save, save_file

ARRAYS = {
    f"{dtype}.{index}": np.arange(index, index + 40_000).astype(dtype).reshape(200, 200)
    for dtype in ("f4", "f8", "i2", "u1")
    for index in range(16)
}


@pytest.fixture
def path(tmp_path):
    file = tmp_path / "modèle 模型.safetensors"
    save_file(ARRAYS, file)
    return file


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_arrays_come_back_writable(path, backend):
    loaded = load_file(path, backend=backend)
    np.testing.assert_equal(loaded, ARRAYS)
    assert all(each.flags.writeable for each in loaded.values())


def test_the_command_is_installed_and_reads_what_the_module_wrote(path):
    command = shutil.which("tensorkeep", path=sysconfig.get_path("scripts"))
    report = subprocess.run([command, "inspect", "--json", path], capture_output=True, check=True)
    assert len(json.loads(report.stdout)["tensors"]) == len(ARRAYS)


def test_the_memory_of_an_array_describes_itself_as_bytes(path):
    with safe_open(path, "np") as file:
        memory = memoryview(file.get_tensor("f4.1").base)
    assert (memory.format, memory.shape, memory.strides) == ("B", (160_000,), (1,))
    assert memory == ARRAYS["f4.1"].tobytes()


@pytest.mark.parametrize(
    "kind", [bytes, bytearray, memoryview, lambda data: array.array("Q", data)]
)
def test_any_contiguous_bytes_are_read(kind):
    np.testing.assert_equal(load(kind(save(ARRAYS))), ARRAYS)


def test_bytes_are_locked_for_just_as_long_as_they_are_in_use():
    data = bytearray(save(ARRAYS))
    references = sys.getrefcount(data)
    catalog = _native.Catalog.from_bytes(data, False)
    with pytest.raises(BufferError):
        data.clear()
    del catalog
    data.clear()
    assert sys.getrefcount(data) == references


@pytest.mark.parametrize(
    ("kind", "words", "call"),
    [
        (SafetensorError, "header", lambda path: load(b"\xff" * 64)),
        (SafetensorError, "absent", lambda path: safe_open(path, "np").get_tensor("absent")),
        (IndexError, "slicing", lambda path: safe_open(path, "np").get_slice("u1.0")[0, 0, 0]),
        (FileNotFoundError, "absent", lambda path: load_file(path.parent / "absent")),
        (OSError, "serializing", lambda path: save_file(ARRAYS, path / "below a file")),
        (TypeError, "must be a str", lambda path: save(ARRAYS, metadata={"a": 1})),
        (TypeError, "bytes-like object is required, not 'int'", lambda path: load(1)),
        (TypeError, "incompatible", lambda path: _native.set_num_threads("two")),
        (BufferError, "contiguous", lambda path: load(memoryview(path.read_bytes())[::2])),
        (UnicodeEncodeError, "surrogate", lambda path: save({"\ud800": ARRAYS["u1.0"]})),
        (ValueError, "null", lambda path: load_file("a\0b")),
        (
            ValueError,
            "quantize_only",
            lambda path: tensorkeep.open(path, "np").quantize("Q8_0", quantize_only="f4.*"),
        ),
    ],
)
def test_each_error_keeps_its_type_and_words(path, kind, words, call):
    with pytest.raises(kind, match=words):
        call(path)


class OwnError(Exception):
    pass


@pytest.mark.parametrize("error", [OwnError(), MemoryError(), KeyboardInterrupt()], ids=repr)
def test_what_a_callback_raises_comes_out_unchanged(path, error):
    def fail(*_):
        raise error

    class Full(io.BytesIO):
        write = fail

    for call in lambda: tensorkeep.open(path, "np").rename(fail), lambda: save_file(ARRAYS, Full()):
        with pytest.raises(type(error)) as caught:
            call()
        assert caught.value is error


def test_ctrl_c_stops_work_that_runs_without_the_gil(path):
    # Far more than can be hashed before the test's deadline, with no memory behind it.
    model = tensorkeep.open(path, "np")
    endless = model["f8.0"]
    for _ in range(3):
        endless = tensorkeep.concatenate([endless] * 100)
    model = model.with_tensors({"endless": endless})
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    try:
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            model.hash()
    finally:
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - start < 10


def test_the_import_leaves_a_free_threaded_python_without_its_gil():
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("this Python has a GIL")
    assert not sys._is_gil_enabled()


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_threads_that_share_a_handle_each_get_arrays_of_their_own(path, backend):
    threads = 8
    start = threading.Barrier(threads)

    def read_and_overwrite(file):
        start.wait()
        for name in file.offset_keys():
            for got in file.get_tensor(name), file.get_slice(name)[:]:
                assert np.array_equal(got, ARRAYS[name])
                got[0] = 0

    with ThreadPoolExecutor(threads) as pool:
        for _ in range(20):
            with safe_open(path, "np", backend=backend) as file:
                list(pool.map(read_and_overwrite, [file] * threads))
