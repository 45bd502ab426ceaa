import contextlib
import importlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

# A shell's background job ignores Ctrl-C, and so would every program that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
# pytest --hypothesis-profile=thorough
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000
)
settings.load_profile("quick")

# pytest may leave out the middle of the message.
HDF5_REFUSAL = r"without libhdf5|KEEP_HDF5=ON"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where a build is said to lack HDF5, a test that it refused an HDF5 file for is skipped."""
    report = yield
    lacks_hdf5 = "hdf5" in os.environ.get("TENSORKEEP_PORT_LACKS", "").split(",")
    if lacks_hdf5 and report.failed and re.search(HDF5_REFUSAL, report.longreprtext):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, "this build has no HDF5")
    return report


@pytest.fixture
def path(tmp_path):
    """A place for one file, in a folder of its own. It is removed, as some are huge."""
    file = tmp_path / "model.safetensors"
    yield file
    file.unlink(missing_ok=True)


@pytest.fixture(params=["mmap", "pread"])
def backend(request):
    return request.param


@pytest.fixture(params=["numpy", "torch"])
def framework(request):
    """Our module and the reference's for one framework, and `make` to turn arrays into its own."""
    name = request.param
    return SimpleNamespace(
        name=name,
        ours=importlib.import_module(f"tensorkeep.{name}"),
        reference=importlib.import_module(f"safetensors.{name}"),
        make=np.array if name == "numpy" else lambda values: torch.from_numpy(np.array(values)),
    )


@pytest.fixture
def mount(tmp_path):
    """Runs a mount command on a new folder and returns it, or skips where that is not allowed."""

    def run(*command):
        folder = tmp_path / "mounted"
        folder.mkdir()
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is not installed")
        done = subprocess.run([*command, folder], capture_output=True, text=True, check=False)
        if done.returncode:
            pytest.skip(f"cannot mount here: {done.stderr.strip()}")
        fusermount = shutil.which("fusermount3") or shutil.which("fusermount")
        unmount = [fusermount, "-uz"] if command[0] == "bindfs" and fusermount else ["umount", "-l"]
        mounts.callback(subprocess.run, [*unmount, folder], check=True)
        return folder

    with contextlib.ExitStack() as mounts:
        yield run


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    """The path of a simulated libcuda.so.1, whose device memory is the host's."""
    if torch.version.cuda is not None:
        pytest.skip("torch would use the fake driver too")
    root = Path(__file__).resolve().parents[2]
    driver = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = ["-std=c++20", f"-I{root}/src", f"-I{root}/include", f"-Wl,-soname,{driver.name}"]
    source = root / "tests/fake_driver/fake_driver.cpp"
    subprocess.run(["g++", *flags, "-shared", "-fPIC", source, "-o", driver], check=True)
    return driver
