"""Build an sdist, and from it a wheel that needs only what its manylinux tag allows."""

import shutil
import subprocess
import sys
from pathlib import Path

from wheel_licences import add_licences

ROOT = Path(__file__).resolve().parent.parent
# A fixed path, so that a compiler cache can help.
WORK = ROOT / "build" / "dist" / "work"
DIST = ROOT / "dist"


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


def build_sdist() -> Path:
    run_module("build", "--sdist", "--no-isolation", "--outdir", WORK / "sdist", ROOT)
    return only_entry(WORK / "sdist")


def build_wheel(sdist: Path) -> Path:
    (WORK / "source").mkdir()
    subprocess.run(["tar", "-xf", sdist, "-C", WORK / "source"], check=True)
    settings = [f"-Cbuild-dir={WORK / 'cmake'}", "-Ccmake.define.TENSORKEEP_LAUNCHER=ON"]
    source = only_entry(WORK / "source")
    run_module("build", "--wheel", "--no-isolation", *settings, "--outdir", WORK / "plain", source)
    return only_entry(WORK / "plain")


def bundle_libraries(wheel: Path) -> Path:
    run_module("auditwheel", "repair", "--wheel-dir", WORK / "repaired", wheel)
    run_module("wheel", "unpack", "--dest", WORK / "unpacked", only_entry(WORK / "repaired"))
    unpacked = only_entry(WORK / "unpacked")
    add_licences(unpacked, (WORK / "cmake" / "debian_packages.txt").read_text().split(";"))
    (WORK / "wheel").mkdir()
    run_module("wheel", "pack", "--dest-dir", WORK / "wheel", unpacked)
    return only_entry(WORK / "wheel")


def main() -> None:
    shutil.rmtree(WORK, ignore_errors=True)
    print("Building the sdist and the wheel; this takes a few minutes.", flush=True)
    sdist = build_sdist()
    wheel = bundle_libraries(build_wheel(sdist))
    DIST.mkdir(exist_ok=True)
    for package in sdist, wheel:
        print(Path(shutil.copy(package, DIST)).relative_to(ROOT))


if __name__ == "__main__":
    main()
