"""Files that cannot be loaded, and what the errors say."""

import errno
import io
import os
import pickle

import numpy as np
import pytest
import torch

from support import MIB, entry, file_bytes, run_python
from tensorkeep import SafetensorError, deserialize, safe_open
from tensorkeep.numpy import save, save_file

WHOLE = save({"first": np.ones(100), "second": np.ones(100)})


def torch_checkpoint():
    buffer = io.BytesIO()
    torch.save({"a": torch.ones(2)}, buffer)
    return buffer.getvalue()


IMPOSTORS = {
    "lfs": (b"version https://git-lfs.github.com/spec/v1\nsize 5\n", "LFS pointer.*git lfs pull"),
    "html": (b"<!DOCTYPE html><html>403</html>", "HTML.*download it again"),
    "empty": (b"", "empty.*again"),
    "cut_in_header": (WHOLE[:30], "truncated.*again"),
    "cut_in_data": (WHOLE[:-9], "truncated.*second.*again"),
    "pickle": (pickle.dumps({"weights": [1.0] * 9}), "pickle.*Convert"),
    "torch": (torch_checkpoint(), "PyTorch.*Convert"),
    "gguf": (b"GGUF\x03\0\0\0" + bytes(16), "GGUF.*tensorkeep convert"),
}


@pytest.mark.parametrize("kind", IMPOSTORS)
def test_the_error_says_what_the_file_is_and_what_to_do(kind, backend, path):
    content, pattern = IMPOSTORS[kind]
    path.write_bytes(content)
    with pytest.raises(SafetensorError, match=pattern) as raised:
        safe_open(path, "np", backend=backend)
    assert str(path) in str(raised.value)


@pytest.mark.parametrize(
    ("name", "number"),
    [("missing", errno.ENOENT), ("", errno.EISDIR), ("file/below", errno.ENOTDIR)],
)
def test_a_bad_path_raises_the_matching_os_error(name, number, framework, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=os.strerror(number)) as raised:
        framework.ours.load_file(tmp_path / name)
    assert type(raised.value) is type(OSError(number, ""))
    assert (raised.value.errno, raised.value.filename) == (number, str(tmp_path / name))


def test_an_unreadable_file_raises_permission_error(path):
    path.touch(0)
    printed = run_python(
        """
        import os, sys, tensorkeep.numpy
        if os.geteuid() == 0:  # root reads anything
            os.seteuid(65534)
        try:
            tensorkeep.numpy.load_file(sys.argv[1])
        except PermissionError as error:
            print(error.filename)
        """,
        path,
    )
    assert printed == str(path)


def test_opening_a_fifo_fails_instead_of_waiting(path):
    os.mkfifo(path)
    with pytest.raises(SafetensorError, match="pipe"):
        safe_open(path, "np")


def test_a_file_cut_short_after_opening_is_an_error_when_read(framework, path):
    save_file({"a": np.ones(2 * MIB)}, path, durable=False)
    with safe_open(path, framework.name, backend="pread") as file:
        os.truncate(path, MIB)
        for read in (
            file.get_tensors,
            lambda: file.get_tensor("a"),
            lambda: file.get_slice("a")[-5:],
        ):
            with pytest.raises(SafetensorError, match="truncated"):
                read()


@pytest.mark.parametrize(
    ("described", "data"),
    [(entry("F6_E2M3", [4], 0, 3), b"abc"), (entry("U8", [0, 1 << 63], 0, 0), b"")],
)
def test_what_a_framework_cannot_hold_is_named_and_still_deserializes(described, data, framework):
    content = file_bytes({"odd": described}, data)
    with pytest.raises(SafetensorError, match=r"odd.*deserialize"):
        framework.ours.load(content)
    assert deserialize(content)[0][1]["data"] == data


def test_failed_opens_leak_no_descriptor(path):
    path.write_bytes(WHOLE[:-1])
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        with pytest.raises(SafetensorError):
            safe_open(path, "np")
    assert len(os.listdir("/proc/self/fd")) <= before
