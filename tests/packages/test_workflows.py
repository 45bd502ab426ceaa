"""What can be checked of GitHub's workflows without running them. `make test-all` runs this."""

import pytest
from commands import ROOT, attempt, run

LINTERS = ROOT / "build/dist/actionlint/bin"
CIBUILDWHEEL = ROOT / "build/dist/venv/bin/cibuildwheel"
PYTHONS = ["cp310", "cp311", "cp312", "cp313", "cp314"]


def test_actionlint_finds_nothing():
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    assert "release.yml" in [path.name for path in workflows]
    result = attempt(LINTERS / "actionlint", "-shellcheck", LINTERS / "shellcheck", *workflows)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize(
    ("system", "machine", "platform", "pythons"),
    [
        ("linux", "x86_64", "manylinux_x86_64", [*PYTHONS, "cp314t"]),
        ("linux", "aarch64", "manylinux_aarch64", [*PYTHONS, "cp314t"]),
        ("macos", "arm64", "macosx_arm64", [*PYTHONS, "cp314t"]),
        ("windows", "AMD64", "win_amd64", PYTHONS),
    ],
)
def test_cibuildwheel_accepts_its_settings_and_picks_the_pythons(
    system, machine, platform, pythons
):
    options = ["--platform", system, "--archs", machine, "--print-build-identifiers"]
    identifiers = run(CIBUILDWHEEL, *options, cwd=ROOT).split()
    assert identifiers == [f"{python}-{platform}" for python in pythons]
