"""The two programs that are compared.

TENSORKEEP_PORT        the command that runs the port, such as `wine tensorkeep.exe`
TENSORKEEP_PORT_LACKS  `hdf5` if it was built without that, and must say so
TENSORKEEP_NATIVE      the command to compare it with; by default, this environment's `tensorkeep`
"""

import os
import re
import shlex
import subprocess
import zipfile
from pathlib import Path

import pytest

from support import CLI

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class Program:
    """A command line that works in a folder of its own."""

    def __init__(self, command, folder):
        self.command = command
        self.folder = folder
        folder.mkdir()

    def run(self, *arguments):
        """Paths are passed as relative ones, which mean the same under Wine."""
        words = [
            os.path.relpath(each, self.folder) if isinstance(each, Path) else each
            for each in arguments
        ]
        return subprocess.run(
            [*self.command, *words],
            cwd=self.folder,
            env=os.environ | {"LC_ALL": "C.UTF-8"},  # Wine decodes arguments and names by it
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
            check=False,
        )

    def output_of(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def files(self):
        found = (each for each in self.folder.rglob("*") if each.is_file())
        return {str(each.relative_to(self.folder)): each.read_bytes() for each in found}


class Pair:
    def __init__(self, folder):
        port = os.environ.get("TENSORKEEP_PORT")
        if not port:
            pytest.skip("TENSORKEEP_PORT names no program to test; `make test-ports` sets it")
        native = os.environ.get("TENSORKEEP_NATIVE", shlex.quote(str(CLI)))
        self.port = Program(shlex.split(port), folder / "port")
        self.native = Program(shlex.split(native), folder / "native")

    def run_both(self, *arguments):
        self.native.output_of(*arguments)
        self.port.output_of(*arguments)

    def assert_same_files(self, *arguments):
        self.run_both(*arguments)
        self.assert_same_folders()

    def assert_same_folders(self):
        found, expected = self.port.files(), self.native.files()
        assert expected
        assert sorted(found) == sorted(expected)
        differences = {
            name: _difference(data, expected[name])
            for name, data in found.items()
            if data != expected[name]
        }
        assert differences == {}

    def assert_same_text(self, *arguments):
        expected = self.native.output_of(*arguments)
        assert expected
        assert self.port.output_of(*arguments) == expected

    def refuses_for_lack_of_hdf5(self, source, *options):
        """Whether the port is meant to refuse this input. If so, check that it says why."""
        lacks = os.environ.get("TENSORKEEP_PORT_LACKS", "").split(",")
        if "hdf5" not in lacks or not _holds_hdf5(source):
            return False
        done = self.port.run("convert", source, "refused.safetensors", *options)
        assert done.returncode == 1
        assert re.search(r"HDF5.*\b(without|lacks)\b", done.stderr, re.DOTALL), done.stderr
        assert self.port.files() == {}
        return True


def _difference(found, expected):
    places = [at for at, (a, b) in enumerate(zip(found, expected, strict=False)) if a != b]
    at = places[0] if places else min(len(found), len(expected))
    return (
        f"{len(places)} of {len(found)} and {len(expected)} bytes differ; "
        f"from {at}: {found[at : at + 24]} and {expected[at : at + 24]}"
    )


def _holds_hdf5(path):
    if not path.exists():  # the start of the names of a TensorFlow checkpoint
        return False
    if path.is_dir():
        return any(_holds_hdf5(each) for each in path.iterdir())
    if path.name.endswith(".weights.json"):  # the index of Keras's shards
        return True
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".h5") for name in archive.namelist())
    # MATLAB puts a header of its own first.
    return HDF5_SIGNATURE in path.read_bytes()[:4096]
