"""What `make dist` built, and an install from git. `make test-all` runs this."""

import json
import os
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
from commands import ROOT, attempt, libraries_of, run
from safetensors.torch import load_file, save_file

# Those of the libraries that every manylinux tag allows which a C++ program may need.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z))\.so[.\d]*")
PYTHON_TAG = f"cp{sys.version_info.major}{sys.version_info.minor}"
PRINT_LIBRARIES_MAPPED_BY_THE_IMPORT = """
def mapped():
    return {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
before = mapped()
import tensorkeep
print(*mapped() - before, sep="\\n")
"""


def newest(pattern):
    return max((ROOT / "dist").glob(pattern), key=lambda path: path.stat().st_mtime)


@pytest.fixture(scope="module")
def wheel():
    return newest(f"tensorkeep-*-{PYTHON_TAG}-*.whl")


def pip_install(venv, *arguments):
    run(venv / "bin/python", "-m", "pip", "install", "--quiet", *arguments, cwd=venv)


def environment_with(package, folder):
    """Yield a new environment, and remove it afterwards, as torch makes it large."""
    assert not folder.is_relative_to(ROOT)
    run(sys.executable, "-m", "venv", folder)
    pip_install(folder, package, f"torch=={torch.__version__.partition('+')[0]}")
    yield folder.resolve()
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    yield from environment_with(wheel, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    yield from environment_with(f"git+{ROOT.as_uri()}", tmp_path_factory.mktemp("git"))


def readme_block(language, start):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return next(block for block in blocks if block.startswith(start))


@pytest.mark.parametrize("installed", ["from_wheel", "from_git"])
def test_the_readmes_quick_start_runs(installed, request, tmp_path):
    venv = request.getfixturevalue(installed)
    weight = torch.linspace(-3, 3, 600).reshape(20, 30)
    save_file({"layer.weight": weight}, tmp_path / "model.safetensors")

    run(venv / "bin/python", "-c", readme_block("python", ""), cwd=tmp_path)
    half = load_file(tmp_path / "half.safetensors")["layer.weight"]
    torch.testing.assert_close(half, weight.bfloat16(), rtol=0, atol=0)

    commands = readme_block("sh", "tensorkeep ")
    output = run("/bin/sh", "-ec", commands, cwd=tmp_path, PATH=venv / "bin")
    assert "weight" in output
    assert "half.safetensors" in output


def test_the_wheel_answers_for_the_reference(from_wheel):
    code = "import tensorkeep, importlib.metadata as m; tensorkeep.install(); "
    code += "print(m.version('safetensors'))"
    assert run(from_wheel / "bin/python", "-c", code, cwd="/").strip() == "0.9.0"


def test_auditwheel_agrees_with_the_wheels_tag(wheel):
    report = run(os.environ.get("AUDITWHEEL", "auditwheel"), "show", wheel)
    (tag,) = re.findall(r'following platform tag: "(manylinux\w+)"', " ".join(report.split()))
    assert tag in wheel.name


def test_the_command_is_native_and_takes_only_allowed_libraries_from_the_system(from_wheel):
    command = from_wheel / "bin/tensorkeep"
    assert command.read_bytes().startswith(b"\x7fELF")
    assert set(libraries_of(command)) == {"libc.so.6"}

    trace = attempt(command, "--version", LD_DEBUG="libs").stderr
    loaded = [Path(path).resolve() for path in re.findall(r"calling init: (\S+)", trace)]
    assert_self_contained(loaded, from_wheel)


def test_the_module_takes_only_allowed_libraries_from_the_system(from_wheel):
    mapped = run(from_wheel / "bin/python", "-c", PRINT_LIBRARIES_MAPPED_BY_THE_IMPORT, cwd="/")
    paths = [Path(line) for line in mapped.splitlines() if "/lib-dynload/" not in line]
    assert_self_contained(paths, from_wheel)


def assert_self_contained(libraries, venv):
    bundled = [path for path in libraries if path.is_relative_to(venv)]
    assert any(path.name.startswith("libsimdjson") for path in bundled)
    assert not [path for path in bundled if path.name.startswith("libhwy")]
    foreign = [path for path in libraries if path not in bundled]
    assert not [path for path in foreign if not SYSTEM_LIBRARY.fullmatch(path.name)]


@pytest.mark.parametrize("option", ["--prefix", "--target"])
def test_the_command_works_in_other_layouts(option, wheel, from_wheel, tmp_path):
    pip_install(from_wheel, "--no-deps", "--ignore-installed", option, tmp_path / "a b", wheel)
    (command,) = (tmp_path / "a b").rename(tmp_path / "moved").glob("bin/tensorkeep")
    assert run(command, "--version").startswith("tensorkeep ")


def test_the_command_works_through_a_link_and_explains_a_copy(from_wheel, tmp_path):
    (tmp_path / "link").symlink_to(from_wheel / "bin/tensorkeep")
    assert run("./link", "--version", cwd=tmp_path).startswith("tensorkeep ")
    result = attempt(shutil.copy(from_wheel / "bin/tensorkeep", tmp_path / "copy"), "--version")
    assert result.returncode == 127
    assert "Link to this command" in result.stderr


def test_the_wheel_reads_every_format(from_wheel):
    for listing in (Path(__file__).parents[1] / "fixtures/formats").glob("*/expected.json"):
        models = [listing.parent / key for key in json.loads(listing.read_text()) if " " not in key]
        assert run(from_wheel / "bin/tensorkeep", "verify", *models).count(": ok") == len(models)


def test_the_wheel_has_no_development_files(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert not [name for name in names if re.search(r"\.(h|hpp|a|pc|cmake)$|libtensorkeep", name)]


def test_the_wheel_has_the_licences_of_what_it_bundles(wheel):
    archive = zipfile.ZipFile(wheel)
    (metadata,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
    listed = re.findall(r"(?m)^License-File: (.*)", archive.read(metadata).decode())
    expected = {
        "LICENSE",
        "simdjson",
        "fmtlib",
        "highway",
        "cli11",
        "libdeflate",
        "libisal",
        "openssl",
        "libzstd",
        "snappy",
        "hdf5",
        "nanobind",
        "robin-map",
    }
    assert expected <= {Path(name).name for name in listed}
    for name in listed:
        assert b"opyright" in archive.read(metadata.replace("METADATA", f"licenses/{name}"))


def test_the_sdist_has_the_sources_and_nothing_built():
    with tarfile.open(newest("tensorkeep-*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"CMakeLists.txt", "LICENSE", "include/tensorkeep/tensorkeep.h"} <= names
    assert not [name for name in names if re.match(r"(build|dist|\.venv)/|.*\.(so|o|pyc)$", name)]
