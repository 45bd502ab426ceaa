"""Running programs as a user would, with nothing of the checkout in reach."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "LD_LIBRARY_PATH", "MAKEFLAGS")


def attempt(*command, cwd=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment = inherited | {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )


def run(*command, cwd=None, **variables):
    result = attempt(*command, cwd=cwd, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def libraries_of(program):
    """Map the name of every library that the loader brings in to its path."""
    listing = run("ldd", program)
    assert "not found" not in listing
    return {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (\S+)", listing)}
