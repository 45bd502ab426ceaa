"""FUSE mounts, which stand for network and bucket file systems."""

import os

import numpy as np
import pytest

from support import MIB, assert_same, mapped_file
from tensorkeep import safe_open
from tensorkeep.numpy import load_file, save, save_file

TENSORS = {"large": np.arange(3 * MIB, dtype="i4").reshape(-1, 1024), "small": np.ones(3, "u1")}


@pytest.fixture
def bindfs(mount, tmp_path):
    backing = tmp_path / "backing"
    backing.mkdir()
    return lambda *options: mount("bindfs", "--no-allow-other", *options, backing)


@pytest.mark.parametrize("options", [(), ("--chmod-deny", "--chown-deny"), ("--rename-deny",)])
def test_saving_works_on_a_mount_that_lacks_calls(options, bindfs):
    target = bindfs(*options) / "model"
    save_file({"old": np.ones(2)}, target)
    save_file(TENSORS, target)
    assert target.read_bytes() == save(TENSORS)
    assert os.listdir(target.parent) == [target.name]


@pytest.mark.parametrize("options", [(), ("-o", "direct_io")])
def test_a_file_on_a_mount_is_mapped_where_pages_can_be_shared(options, bindfs):
    target = bindfs(*options) / "model"
    target.write_bytes(save(TENSORS))
    for backend, source in ((None, None if options else target), ("pread", None), ("mmap", target)):
        loaded = load_file(target, backend=backend)
        assert_same(loaded, TENSORS)
        assert mapped_file(loaded["large"]) == source
    with safe_open(target, "np") as file:
        assert np.array_equal(file.get_slice("large")[::-7, 3:9], TENSORS["large"][::-7, 3:9])
