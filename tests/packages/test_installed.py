"""What `cmake --install` gives C and C++ users. `make test` runs this."""

import json
import os
import re
import shlex
import struct

import ml_dtypes
import numpy as np
import pytest
from commands import ROOT, attempt, libraries_of, run
from safetensors import deserialize
from safetensors.numpy import load_file, save_file

from doc_examples import PAGES, blocks_of, make_files

BUILD = ROOT / os.environ.get("TENSORKEEP_BUILD", "build/release")
FROZEN_ABI = ROOT / "tests/capi/frozen_abi.h"
STRICT = ["-Wall", "-Wextra", "-Wstrict-prototypes", "-pedantic-errors", "-Werror"]
TENSORS = {
    "steps": np.arange(3, dtype=np.int64),
    "weight": np.linspace(1.5, 9.1, 600, dtype=np.float32).reshape(20, 30),
    "bias": np.linspace(-2, 2, 30, dtype=np.float16),
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installed copy that has been moved since."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    (path,) = prefix.rglob("libtensorkeep.so")
    return path


@pytest.fixture(scope="module")
def exports(library):
    """Map each exported symbol to its version."""
    listing = run("nm", "--dynamic", "--defined-only", "--with-symbol-versions", library)
    return dict(re.findall(r" [^A] (\S+)@@(\S+)", listing))


@pytest.fixture
def model(tmp_path):
    save_file(TENSORS, tmp_path / "input.safetensors", {"format": "pt"})
    return tmp_path / "input.safetensors"


def build_example(language, prefix, folder):
    source = ROOT / "examples" / language
    run("cmake", "-GNinja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder)


@pytest.fixture(scope="module", params=["cmake", "pkg-config"])
def halve(request, prefix, library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    if request.param == "cmake":
        build_example("c", prefix, folder)
    else:
        search = {"PKG_CONFIG_LIBDIR": library.parent / "pkgconfig"}
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "tensorkeep", **search))
        flags += ["-std=c99", *STRICT, f"-Wl,-rpath,{library.parent}"]
        run("cc", ROOT / "examples/c/halve.c", "-o", folder / "halve", *flags)
    return folder / "halve"


@pytest.fixture(scope="module")
def reshard(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpp")
    build_example("cpp", prefix, folder)
    return folder / "reshard"


@pytest.mark.parametrize(("language", "compiler"), [("c", "cc"), ("cpp", "c++")])
def test_the_manuals_examples_run(language, compiler, library, tmp_path):
    make_files(tmp_path)
    blocks = [code for page in PAGES for _, code in blocks_of(page, language)]
    lines = "".join(blocks).splitlines()
    outside = [line for line in lines if line.startswith(("#include", "namespace"))]
    inside = [line for line in lines if line not in outside]
    source = tmp_path / f"examples.{language}"
    source.write_text(
        "\n".join([*outside, "int main(void) {", *inside, "return values[5] != 5; }\n"])
    )
    search = {"PKG_CONFIG_LIBDIR": library.parent / "pkgconfig"}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "tensorkeep", **search))
    flags += [f"-Wl,-rpath,{library.parent}", *(["-std=c++20"] if language == "cpp" else [])]
    run(compiler, source, "-o", tmp_path / "examples", *flags)
    run(tmp_path / "examples", cwd=tmp_path)


def test_a_program_written_for_the_first_release_builds_and_passes(library, tmp_path):
    """The C++ tests have these too, but they link the static library, which hides no symbol."""
    sources = sorted((ROOT / "tests/release").glob("*.cpp"))
    program = tmp_path / "program.cpp"
    program.write_text("".join(f'#include "{each}"\n' for each in sources))
    search = {"PKG_CONFIG_LIBDIR": library.parent / "pkgconfig"}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "tensorkeep", **search))
    flags += shlex.split(run("pkg-config", "--cflags", "--libs", "gtest_main"))
    flags += ["-std=c++20", f"-Wl,-rpath,{library.parent}"]
    run("c++", program, "-o", tmp_path / "program", *flags)
    count = sum(each.read_text().count("\nTEST_F(") for each in sources)
    assert f"[  PASSED  ] {count} tests" in run(tmp_path / "program")


def test_the_c_example_reads_and_writes_what_the_reference_does(halve, model, tmp_path):
    listing = run(halve, model, tmp_path / "half.safetensors")
    assert listing == "steps I64 [3]\nweight F32 [20, 30] 1.5\nbias F16 [30] -2\n"
    saved = dict(deserialize((tmp_path / "half.safetensors").read_bytes()))
    for name in "weight", "bias":
        assert saved[name]["dtype"] == "BF16"
        assert saved[name]["data"] == TENSORS[name].astype(ml_dtypes.bfloat16).tobytes()
    assert saved["steps"]["data"] == struct.pack("<3q", 0, 1, 2)


def test_a_c_program_gets_a_message_for_a_bad_file(halve, model, tmp_path):
    model.write_bytes(model.read_bytes()[:-1])
    result = attempt(halve, model, tmp_path / "half.safetensors")
    assert result.returncode == 1
    assert str(model) in result.stderr
    assert "truncated" in result.stderr


def test_programs_load_the_installed_library_by_its_soname(halve, library):
    assert libraries_of(halve)["libtensorkeep.so.1"] == library.resolve()


def test_the_cpp_example_writes_shards_that_the_reference_reads(reshard, model, tmp_path):
    listing = run(reshard, model, tmp_path / "shards", "1KB")
    index = json.loads((tmp_path / "shards/model.safetensors.index.json").read_text())
    assert len(listing.splitlines()) == len(set(index["weight_map"].values())) > 1
    for name, expected in TENSORS.items():
        shard = load_file(tmp_path / "shards" / index["weight_map"][name])
        np.testing.assert_array_equal(shard[name], expected, strict=True)


def test_a_cpp_program_catches_the_librarys_errors(reshard, tmp_path):
    result = attempt(reshard, tmp_path / "absent.safetensors", tmp_path / "shards", "1KB")
    assert result.returncode == 1
    assert "absent.safetensors" in result.stderr


def test_the_installed_cli_and_pkg_config_agree_on_the_version(prefix, library):
    search = {"PKG_CONFIG_LIBDIR": library.parent / "pkgconfig"}
    version = run("pkg-config", "--modversion", "tensorkeep", **search)
    assert run(prefix / "bin/tensorkeep", "--version") == f"tensorkeep {version}"


def test_nothing_installed_refers_to_the_checkout_or_the_first_prefix(prefix, library):
    for path in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        assert str(ROOT) not in path.read_text()
        assert str(prefix.parent) not in path.read_text()
    for path in library, prefix / "bin/tensorkeep":
        assert str(BUILD) not in run("readelf", "--dynamic", path)


def test_the_python_module_is_not_installed(prefix):
    assert not list(prefix.rglob("_native*"))


def test_highway_is_not_loaded(prefix, library):
    for path in library, prefix / "bin/tensorkeep":
        assert not [name for name in libraries_of(path) if name.startswith("libhwy")]


def test_the_header_is_c99_by_itself(prefix):
    header = prefix / "include/tensorkeep/tensorkeep.h"
    result = attempt("cc", "-std=c99", *STRICT, "-fsyntax-only", "-xc", header)
    assert (result.returncode, result.stderr) == (0, "")


def test_no_signature_or_code_of_the_c_abi_has_changed(prefix):
    result = attempt("cc", "-std=c11", f"-I{prefix}/include", "-fsyntax-only", "-xc", FROZEN_ABI)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_exported_c_functions_only_ever_grow(prefix, exports):
    def functions_in(header):
        return set(re.findall(r"\b(tensorkeep_\w+)\(", header.read_text()))

    exported = {symbol for symbol in exports if not symbol.startswith("_Z")}
    frozen = functions_in(FROZEN_ABI)
    assert not frozen - exported, "removing these breaks programs"
    assert not exported - frozen, f"add these to {FROZEN_ABI.name}"
    assert functions_in(prefix / "include/tensorkeep/tensorkeep.h") == exported
    assert {exports[symbol] for symbol in exported} == {"TENSORKEEP_1"}


def name_in_our_namespace(symbol):
    """Return the class or function right below `tensorkeep::`, from a mangled name."""
    match = re.match(r"_Z(?:T[VIS])?NK?10tensorkeep(\d+)(.*)", symbol)
    return match and match[2][: int(match[1])]


def words_in(folder):
    code = "".join(path.read_text() for path in folder.rglob("*.hpp"))
    return set(re.findall(r"\w+", re.sub(r"//.*", "", code)))


def test_only_the_public_cpp_api_is_exported(prefix, exports):
    public = words_in(prefix / "include")
    symbols = [symbol for symbol in exports if symbol.startswith("_Z")]
    assert not [symbol for symbol in symbols if name_in_our_namespace(symbol) not in public]
    assert all(exports[symbol].startswith("TENSORKEEP_CXX_") for symbol in symbols)


def test_every_function_is_exported_or_internal(exports):
    defined = re.findall(r" T (\S+)", run("nm", BUILD / "src/libtensorkeep.a"))
    hidden = {name_in_our_namespace(symbol) for symbol in defined if symbol not in exports}
    # Highway names a namespace after each instruction set, such as N_AVX2.
    declared = {name for name in hidden if name and not name.startswith("N_")}
    assert not declared - words_in(ROOT / "src"), "see cmake/exports.cmake"
