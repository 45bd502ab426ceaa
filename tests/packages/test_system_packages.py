"""What `make run` and `make test` say on a system without apt."""

import re
import shutil

import pytest
from commands import ROOT, attempt


def advice(folder, programs, *packages):
    for program in "bash", *programs:
        (folder / program).symlink_to(shutil.which("bash"))
    result = attempt(ROOT / "scripts/install_system_packages.sh", *packages, PATH=folder)
    assert result.returncode == 0
    return result.stderr


@pytest.mark.parametrize(
    ("program", "command"),
    [
        ("dnf", "sudo dnf install highway-devel json-devel"),
        ("brew", "brew install highway nlohmann-json"),
        ("pacman", "sudo pacman -S --needed highway nlohmann-json"),
        ("conda", "conda install -c conda-forge libhwy nlohmann_json"),
    ],
)
def test_the_systems_own_command_is_given(program, command, tmp_path):
    lines = advice(tmp_path, [program], "libhwy-dev", "python3-venv", "nlohmann-json3-dev")
    assert lines.splitlines()[1:] == [f"  {command}"]


def test_a_package_with_no_known_equivalent_is_still_named(tmp_path):
    assert advice(tmp_path, [], "nginx-light") == "This also needs what Debian calls: nginx-light\n"


def test_every_package_of_make_test_has_its_equivalents(tmp_path):
    dry_run = ["make", "--dry-run", "--always-make", "test"]
    commands = attempt(*dry_run, cwd=ROOT).stdout.replace("\\\n", " ")
    packages = " ".join(re.findall(r"install_system_packages.sh (.*)", commands)).split()
    assert "libfmt-dev" in packages
    assert "Debian" not in advice(tmp_path, [], *packages)
