"""Add to a wheel, in place, the licences and the requirement that only a release build has."""

import argparse
import shutil
import tempfile
from pathlib import Path

from packaging_tools import only_entry, run_module
from wheel_licences import bundled_licences

# pyproject.toml cannot ask for this: a source build does not use it, and on musl or a free-threaded
# Python it does not exist. Windows wheels state it too, with a marker that excludes them, because
# lock files take the requirements of all platforms from any one wheel.
BACKEND = 'nanobind-backend>=1.0; sys_platform != "win32"'


def finish_wheel(wheel: Path, prefix: Path) -> None:
    """`prefix` holds the static dependencies that the wheel was built with."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run_module("wheel", "unpack", "--dest", work, wheel)
        unpacked = only_entry(work)
        (info,) = unpacked.glob("*.dist-info")

        is_free_threaded = wheel.stem.split("-")[-2].endswith("t")
        fields = [] if is_free_threaded else [f"Requires-Dist: {BACKEND}"]
        for licence, text in sorted(bundled_licences(prefix).items()):
            path = info / "licenses" / "bundled" / licence
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
            fields.append(f"License-File: bundled/{licence}")
        metadata = info / "METADATA"
        header, _, description = metadata.read_text("utf-8").partition("\n\n")
        metadata.write_bytes("\n".join([header, *fields, "", description]).encode())

        run_module("wheel", "pack", "--dest-dir", work, unpacked)
        (packed,) = work.glob("*.whl")
        shutil.copyfile(packed, wheel)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("prefix", type=Path, help="where the static dependencies are installed")
    given = parser.parse_args()
    finish_wheel(given.wheel, given.prefix)
