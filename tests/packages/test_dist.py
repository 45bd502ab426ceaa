"""What `make dist` built, and an install from git. `make test-all` runs this."""

import functools
import json
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
from commands import ROOT, libraries_of, run
from safetensors.torch import load_file, save_file

TOOLS = ROOT / "build/dist/venv/bin"
PYTHONS = ROOT / "build/dist/pythons"
MANYLINUX = ROOT / "build/ports/manylinux/tools"
PLATFORM = "manylinux_2_28_x86_64"
C_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread))\.so[.\d]*")


def newest(pattern):
    return max((ROOT / "dist").glob(pattern), key=lambda path: path.stat().st_mtime)


def wheel_for(python):
    tags = "cp314-cp314t" if python == "3.14t" else "cp310-abi3"
    return newest(f"tensorkeep-*-{tags}-{PLATFORM}.whl")


@pytest.fixture(scope="module")
def wheel():
    return wheel_for("3.10")


def pip_install(venv, *arguments):
    run(venv / "bin/python", "-m", "pip", "install", "--quiet", *arguments, cwd=venv)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Gives an environment outside the checkout, with the wheel in one of conda-forge's Pythons."""

    @functools.cache
    def environment(python):
        folder = tmp_path_factory.mktemp(python).resolve()
        run(PYTHONS / python / "bin/python", "-m", "venv", "--system-site-packages", folder)
        pip_install(folder, wheel_for(python), "pytest")
        return folder

    return environment


@pytest.fixture(scope="module")
def from_wheel(installed):
    return installed("3.10")


@pytest.fixture
def from_git(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path / "venv"
    run(sys.executable, "-m", "venv", folder)
    pip_install(folder, f"git+{ROOT.as_uri()}", f"torch=={torch.__version__.partition('+')[0]}")
    yield folder
    shutil.rmtree(folder)  # torch makes it large


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """The program from the archive that needs no Python."""
    folder = tmp_path_factory.mktemp("command")
    run("tar", "-xf", newest(f"tensorkeep-cli-*-{PLATFORM}.tar.gz"), cwd=folder)
    (program,) = folder.glob("*/tensorkeep")
    return program


def readme_block(language, start):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    return next(block for block in blocks if block.startswith(start))


def check_quick_start(venv, tmp_path):
    weight = torch.linspace(-3, 3, 600).reshape(20, 30)
    save_file({"layer.weight": weight}, tmp_path / "model.safetensors")

    run(venv / "bin/python", "-c", readme_block("python", ""), cwd=tmp_path)
    half = load_file(tmp_path / "half.safetensors")["layer.weight"]
    torch.testing.assert_close(half, weight.bfloat16(), rtol=0, atol=0)

    commands = readme_block("sh", "tensorkeep ")
    output = run("/bin/sh", "-ec", commands, cwd=tmp_path, PATH=venv / "bin")
    assert "weight" in output
    assert "half.safetensors" in output


@pytest.mark.parametrize("python", ["3.10", "3.13"])
def test_the_readmes_quick_start_runs_from_the_wheel(python, installed, tmp_path):
    check_quick_start(installed(python), tmp_path)


def test_the_readmes_quick_start_runs_from_git(from_git, tmp_path):
    check_quick_start(from_git, tmp_path)


def check_boundary(folder, *python):
    shutil.copytree(Path(__file__).parent / "in_wheel", folder / "in_wheel")
    assert " passed" in run(*python, "-m", "pytest", "in_wheel", cwd=folder)


@pytest.mark.parametrize("python", ["3.10", "3.13", "3.14t"])
def test_errors_buffers_and_threads_work_on_each_python(python, installed, tmp_path):
    check_boundary(tmp_path, installed(python) / "bin/python")


def with_oldest_libraries(program):
    """The command that runs `program` with the oldest glibc and libstdc++ that the tag allows."""
    root = MANYLINUX / "gcc/x86_64-conda-linux-gnu/sysroot"
    loader = "env", f"GCONV_PATH={root}/usr/lib64/gconv", root / "lib64/ld-linux-x86-64.so.2"
    folders = f"{root}/lib64:{MANYLINUX}/oldest/lib"
    return *loader, "--inhibit-rpath", "", "--library-path", folders, program


def test_they_work_with_the_oldest_libraries_too(from_wheel, tmp_path):
    python = with_oldest_libraries(from_wheel / "bin/python")
    maps = run(*python, "-c", "import tensorkeep; print(open('/proc/self/maps').read())", cwd="/")
    assert "libc-2.28.so" in maps
    assert "libstdc++.so.6.0.24" in maps
    check_boundary(tmp_path, *python)


def test_the_wheel_answers_for_the_reference(from_wheel):
    code = "import tensorkeep, importlib.metadata as m; tensorkeep.install(); "
    code += "print(m.version('safetensors'))"
    assert run(from_wheel / "bin/python", "-c", code, cwd="/").strip() == "0.9.0"


@pytest.mark.parametrize("python", ["3.10", "3.14t"])
def test_a_wheel_is_small_and_needs_no_newer_system_than_its_tag_says(python):
    report = " ".join(run(TOOLS / "auditwheel", "show", wheel_for(python)).split())
    (glibc,) = re.findall(r'following platform tag: "manylinux_2_(\d+)_x86_64"', report)
    assert int(glibc) <= 28
    assert wheel_for(python).stat().st_size < 12_000_000


def test_the_module_uses_only_the_stable_abi_of_3_10(wheel):
    report = json.loads(run(TOOLS / "abi3audit", "--strict", "--report", wheel))
    ((module,),) = (each["wheel"] for each in report["specs"].values())
    assert module["result"]["baseline"] == "3.10"
    assert module["result"]["is_abi3_baseline_compatible"]


def test_the_command_needs_only_the_c_library(command, from_wheel):
    assert command.read_bytes() == (from_wheel / "bin/tensorkeep").read_bytes()
    assert not [name for name in libraries_of(command) if not C_LIBRARY.fullmatch(name)]


def test_the_module_shares_the_c_plus_plus_runtime_and_needs_nothing_else(from_wheel):
    (module,) = from_wheel.glob("lib/*/site-packages/tensorkeep/_native.abi3.so")
    others = {name for name in libraries_of(module) if not C_LIBRARY.fullmatch(name)}
    assert others == {"libstdc++.so.6", "libgcc_s.so.1"}


def test_nothing_searches_the_folders_of_the_build(wheel):
    archive = zipfile.ZipFile(wheel)
    tools = bytes(MANYLINUX / "gcc/lib") + b"\0"
    assert not [name for name in archive.namelist() if tools in archive.read(name)]


@pytest.mark.parametrize("option", ["--prefix", "--target"])
def test_the_command_works_in_other_layouts(option, wheel, from_wheel, tmp_path):
    pip_install(from_wheel, "--no-deps", "--ignore-installed", option, tmp_path / "a b", wheel)
    (command,) = (tmp_path / "a b").rename(tmp_path / "moved").glob("bin/tensorkeep")
    assert run(command, "--version").startswith("tensorkeep ")


def test_the_command_reads_every_format_with_the_oldest_glibc(command):
    models = [
        listing.parent / key
        for listing in (ROOT / "tests/fixtures/formats").glob("*/expected.json")
        for key in json.loads(listing.read_text())
        if " " not in key
    ]
    assert run(*with_oldest_libraries(command), "verify", *models).count(": ok") == len(models)


def test_the_wheel_has_no_development_files(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert not [name for name in names if re.search(r"\.(h|hpp|a|pc|cmake)$|libtensorkeep", name)]


def test_the_wheel_and_the_archive_have_the_licences_of_what_is_compiled_in(wheel, command):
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
        "libaec",
        "lz4",
        "nlohmann-json3",
        "pugixml",
        "zlib",
        "nanobind",
        "robin-map",
    }
    assert expected <= {Path(name).name for name in listed}
    for name in listed:
        text = archive.read(metadata.replace("METADATA", f"licenses/{name}"))
        assert b"opyright" in text
        assert (command.parent / "licenses" / name).read_bytes() == text


def test_the_sdist_has_the_sources_and_nothing_built():
    with tarfile.open(newest("tensorkeep-[0-9]*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"CMakeLists.txt", "LICENSE", "include/tensorkeep/tensorkeep.h"} <= names
    assert not [name for name in names if re.match(r"(build|dist|\.venv)/|.*\.(so|o|pyc)$", name)]
