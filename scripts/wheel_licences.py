"""The licences of the code that a release has compiled in."""

import re
import sys
from importlib.metadata import distribution
from pathlib import Path


def bundled_licences(prefix: Path) -> dict[str, bytes]:
    """Map file names to texts. `prefix` is what cmake/static_dependencies has installed."""
    folder = prefix / "share" / "licences"
    files = [path for path in folder.rglob("*") if path.is_file()]
    if not files:
        sys.exit(f"error: {folder} has no licences. Install cmake/static_dependencies in {prefix}")
    libraries = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    return libraries | nanobind_licences()


def nanobind_licences() -> dict[str, bytes]:
    """nanobind carries robin-map, whose licence is the comment that its header starts with."""
    files = {file.name: file for file in distribution("nanobind").files or []}
    comment = files["robin_map.h"].read_binary().partition(b"*/")[0]
    return {
        "nanobind": files["LICENSE"].read_binary(),
        "robin-map": re.sub(rb"(?m)^(/\*\*\n| \* ?)", b"", comment).rstrip() + b"\n",
    }
