"""Make an archive of a wheel's command and licences, for those who have no Python."""

import argparse
import shutil
import tempfile
import zipfile
from pathlib import Path


def write_command_archive(wheel: Path, folder: Path) -> Path:
    project, version, *_, platforms = wheel.stem.split("-")
    name = f"{project}-cli-{version}-{platforms.split('.')[-1]}"
    with tempfile.TemporaryDirectory() as work, zipfile.ZipFile(wheel) as archive:
        archive.extractall(work)
        content = Path(work, name)
        shutil.move(Path(work, f"{project}-{version}.data", "scripts"), content)
        (command,) = content.iterdir()
        command.chmod(0o755)
        shutil.move(Path(work, f"{project}-{version}.dist-info", "licenses"), content)
        kind = "zip" if command.suffix == ".exe" else "gztar"
        return Path(shutil.make_archive(str(folder.resolve() / name), kind, work, name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("folder", type=Path, help="where to write the archive")
    given = parser.parse_args()
    print(write_command_archive(given.wheel, given.folder))
