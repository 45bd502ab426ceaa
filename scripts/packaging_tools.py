"""Running the programs that make packages."""

import subprocess
import sys
from pathlib import Path


def run_module(*arguments: str | Path) -> None:
    """Run a tool, and show its output only if it fails."""
    command = [sys.executable, "-m", *arguments]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(f"{result.stdout}\nerror: `{arguments[0]}` failed")


def only_entry(folder: Path) -> Path:
    (entry,) = folder.iterdir()
    return entry
