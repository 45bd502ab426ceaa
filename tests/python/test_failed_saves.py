"""A save that cannot finish leaves the old file, and nothing that looks like a new one."""

import errno
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from support import MIB, python_command, run_cli, run_python
from system_needs import linux_only
from tensorkeep.numpy import save

OLD = save({"old": np.arange(4)})


def bytes_written(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split("wchar:")[1].split()[0])


@pytest.mark.parametrize("on_fuse", [False, True])
@linux_only("/proc")
def test_a_kill_part_way_leaves_the_old_file_and_nothing_valid(on_fuse, mount, tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    target = (mount("bindfs", "--no-allow-other", folder) if on_fuse else folder) / "model"
    target.write_bytes(OLD)
    code = """
        import sys, numpy as np, tensorkeep.numpy
        tensorkeep.numpy.save_file({"a": np.broadcast_to(1.0, 1 << 28)}, sys.argv[1])
        """
    with subprocess.Popen(python_command(code, target)) as process:
        while process.poll() is None and bytes_written(process) < 16 * MIB:
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert target.read_bytes() == OLD
    for leftover in set(folder.iterdir()) - {folder / target.name}:
        assert run_cli("verify", leftover).returncode == 1
        leftover.unlink()


@pytest.mark.parametrize("size", [2 * MIB, 32 * MIB])
def test_a_file_size_limit_leaves_only_the_old_file(size, path):
    path.write_bytes(OLD)
    printed = run_python(
        """
        import resource, sys, numpy as np, tensorkeep.numpy
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            tensorkeep.numpy.save_file({"a": np.ones(int(sys.argv[2]), "u1")}, sys.argv[1])
        except tensorkeep.SafetensorError as error:
            print(error.errno)
        """,
        path,
        size,
    )
    assert printed == str(errno.EFBIG)
    assert path.read_bytes() == OLD
    assert os.listdir(path.parent) == [path.name]
