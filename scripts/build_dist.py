"""Build an sdist, and from it a wheel and an archive of the command, in dist/."""

import argparse
import os
import shlex
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from command_archive import write_command_archive
from finish_wheel import finish_wheel
from packaging_tools import only_entry, run_module

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"


def unpack_changes(sdist: Path, folder: Path) -> None:
    """Make `folder` equal the sdist. Unchanged files keep their dates, and are not rebuilt."""
    stale = {path for path in folder.rglob("*") if path.is_file()}
    with tarfile.open(sdist) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                path = folder / member.name.partition("/")[2]
                content = file.read()
                if path not in stale or path.read_bytes() != content:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                stale.discard(path)
    for path in stale:
        path.unlink()


def build(kind: str, source: Path, folder: Path, *settings: str) -> Path:
    run_module("build", f"--{kind}", "--no-isolation", *settings, "--outdir", folder, source)
    return only_entry(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", type=Path, help="a folder of build/ports, with its prefix")
    parser.add_argument(
        "--manylinux", metavar="TAG", help="have auditwheel check and give this tag"
    )
    parser.add_argument("--wheel-only", action="store_true", help="leave the rest out of dist/")
    parser.add_argument("-C", dest="settings", action="append", default=[], help="as for `build`")
    parser.add_argument("-D", dest="defines", action="append", default=[], help="as for CMake")
    given = parser.parse_args()
    system = given.system.resolve()
    os.environ["CMAKE_ARGS"] = shlex.join(f"-D{define}" for define in given.defines)
    settings = [f"-C{each}" for each in (*given.settings, f"build-dir={system / 'wheel'}")]

    print("Building the wheel; the first time takes a few minutes.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        sdist = build("sdist", ROOT, work / "sdist")
        unpack_changes(sdist, system / "source")
        wheel = build("wheel", system / "source", work / "plain", *settings)
        finish_wheel(wheel, system / "prefix")
        if given.manylinux:
            policy = ["--plat", given.manylinux, "--only-plat", "-z9"]
            run_module("auditwheel", "repair", *policy, "--wheel-dir", work / "tagged", wheel)
            wheel = only_entry(work / "tagged")

        DIST.mkdir(exist_ok=True)
        others = [] if given.wheel_only else [sdist, write_command_archive(wheel, work)]
        for package in wheel, *others:
            print(Path(shutil.copy(package, DIST)).relative_to(ROOT))


if __name__ == "__main__":
    main()
