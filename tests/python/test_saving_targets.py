"""Where a save goes: links, pipes, modes, and the file that is being read."""

import os
import pickle
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import MIB, assert_same, python_command
from system_needs import linux_only, posix_only
from tensorkeep import SafetensorError
from tensorkeep.numpy import load_file, save, save_file

TENSORS = {"a": np.arange(3 * MIB, dtype="i4")}


@pytest.mark.parametrize("durable", [True, False])
def test_a_save_replaces_the_file_and_leaves_nothing_else(durable, path):
    path.write_bytes(b"old")
    save_file(TENSORS, path, durable=durable)
    assert path.read_bytes() == save(TENSORS)
    assert os.listdir(path.parent) == [path.name]


def test_saving_over_the_mapped_file_keeps_loaded_tensors(framework, path):
    original = {"a": framework.make(np.arange(100_000))}
    framework.ours.save_file(original, path)
    loaded = framework.ours.load_file(path, backend="mmap")
    extra = {"0": framework.make(np.full(5000, -1))}
    framework.ours.save_file(loaded | extra, path)
    assert_same(loaded, original)
    assert_same(framework.ours.load_file(path), original | extra)


@pytest.mark.parametrize("dangling", [False, True])
@posix_only("symbolic links")
def test_a_symlink_is_written_through(dangling, path):
    real = path.with_name("real")
    if not dangling:
        real.write_bytes(b"old")
    path.symlink_to("real")
    save_file(TENSORS, path)
    assert path.is_symlink()
    assert real.read_bytes() == save(TENSORS)


@posix_only("symbolic links")
def test_a_link_into_a_hub_cache_is_replaced_and_the_blob_stays(tmp_path):
    blob = tmp_path / "blobs" / ("ab" * 32)
    link = tmp_path / "snapshots" / "main" / "model.safetensors"
    blob.parent.mkdir()
    link.parent.mkdir(parents=True)
    blob.write_bytes(b"the Hub's own")
    link.symlink_to(f"../../blobs/{blob.name}")
    save_file(TENSORS, link)
    assert blob.read_bytes() == b"the Hub's own"
    assert not link.is_symlink()
    assert link.read_bytes() == save(TENSORS)


@posix_only("FIFOs")
def test_a_fifo_is_written_through(path):
    os.mkfifo(path)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(path.read_bytes)
        save_file(TENSORS, path)
    assert received.result() == save(TENSORS)
    assert path.is_fifo()


@posix_only("/dev/fd")
def test_standard_output_is_written_through(path):
    # A link of our own, so that a regression replaces that and not the system's.
    link = path.with_name("stdout")
    link.symlink_to("/dev/stdout")
    command = python_command(
        """
        import sys, numpy as np, tensorkeep.numpy
        tensorkeep.numpy.save_file({"a": np.arange(3 << 20, dtype="i4")}, sys.argv[1])
        """,
        link,
    )
    assert subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout == save(TENSORS)
    with path.open("w+b") as redirected:
        subprocess.run(command, stdout=redirected, check=True)
        assert redirected.read() == save(TENSORS)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600), (0o002, 0o664)])
@posix_only("modes")
def test_a_new_file_follows_the_umask(umask, mode, path):
    previous = os.umask(umask)
    try:
        save_file({}, path)
    finally:
        os.umask(previous)
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o755])
@posix_only("modes")
def test_a_replaced_file_keeps_its_mode(mode, path):
    path.touch()
    path.chmod(mode)
    save_file({}, path)
    assert stat.S_IMODE(path.stat().st_mode) == mode


# The last is no valid Unicode, which only Linux's file systems take.
@pytest.mark.parametrize(
    "name", ["x" * 255, "模型 é", pytest.param("\udcff\udcfe", marks=linux_only("names"))]
)
def test_any_name_that_the_file_system_takes_works(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for spelling in (name, os.fsencode(name)):
        save_file({}, spelling)
        assert os.listdir() == [name]


@pytest.mark.parametrize(
    ("name", "kind"), [("missing/model", FileNotFoundError), (".", IsADirectoryError)]
)
def test_a_bad_target_is_both_kinds_of_error_even_after_pickling(name, kind, tmp_path):
    with pytest.raises(kind, match=r"^Error while serializing: I/O error") as raised:
        save_file({}, tmp_path / name)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert isinstance(error, SafetensorError)
        assert isinstance(error, kind)
        assert error.filename == (tmp_path / name).as_posix()
        assert str(error) == str(raised.value)


@posix_only("/dev/fd")
def test_a_descriptor_of_a_file_with_content_is_refused_and_the_file_kept(path):
    save_file({"a": np.arange(3)}, path)
    before = path.read_bytes()
    with path.open("r+b") as file, pytest.raises(SafetensorError, match="not empty"):
        save_file(load_file(path), f"/dev/fd/{file.fileno()}")
    assert path.read_bytes() == before
