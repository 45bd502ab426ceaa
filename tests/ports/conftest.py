"""Holds the command line of another platform to this machine's. `programs.py` has the settings."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))
pytest.register_assert_rewrite("programs")


@pytest.fixture
def pair(tmp_path):
    from programs import Pair

    return Pair(tmp_path)
