"""Running the scripts of training_scripts/, with and without the redirect of torch.save."""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from support import header_of

SCRIPTS = Path(__file__).with_name("training_scripts")
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def redirect(*allowed):
    return ["-m", "tensorkeep.run", "--torch", *(f"--allow={name}" for name in allowed)]


class Launcher:
    """A running training_scripts/launcher.py."""

    def __init__(self, folder, *python_options):
        self._outputs = (folder / f"{number}.log" for number in itertools.count())
        self._process = subprocess.Popen(
            [sys.executable, *python_options, SCRIPTS / "launcher.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=os.environ | ENVIRONMENT,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=120)

    def run(self, script, *arguments, status=0, **environment):
        """Return what the script printed."""
        output = next(self._outputs)
        line = json.dumps([str(output), environment, str(SCRIPTS / script), *map(str, arguments)])
        print(line, file=self._process.stdin, flush=True)
        assert int(self._process.stdout.readline()) == status, output.read_text()
        return output.read_text()


def weights_in(folder, name="weights.npz"):
    with np.load(folder / name) as file:
        return dict(file)


def warnings_in(output):
    return set(re.findall(r"\w*Warning: .*|.*tensorkeep\b(?![-/]).*", output))


def assert_no_pickle(folder):
    """Assert that every file is JSON or safetensors, and return how many are saved states."""
    states = 0
    for file in folder.rglob("*"):
        if file.is_dir() or file.suffix == ".npz":  # the script's result
            continue
        if file.suffix == ".json":
            json.loads(file.read_text())
        else:
            assert file.read_bytes()[8:9] == b"{", file
            states += "tensorkeep.state" in header_of(file.read_bytes()).get("__metadata__", {})
    return states
