"""Applies tests/no_cloud.txt, which says what it is for."""

import os
from pathlib import Path

LINES = [
    line
    for line in (Path(__file__).parent.parent / "no_cloud.txt").read_text().splitlines()
    if line and not line.startswith("#")
]
REMOVED = tuple(line[:-1] for line in LINES if line.endswith("*"))
SETTINGS = dict(line.split("=", 1) for line in LINES if "=" in line)


def keep_off_clouds():
    for name in [name for name in os.environ if name.startswith(REMOVED)]:
        del os.environ[name]
    os.environ.update(SETTINGS)
