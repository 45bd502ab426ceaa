"""What a project gets that takes only the core, by `add_subdirectory`. `make test` runs this."""

import re

import ml_dtypes
import numpy as np
import pytest
from commands import ROOT, attempt, libraries_of, run
from safetensors.numpy import save_file

OTHER_PACKAGES = (
    "ZLIB Deflate ISAL Crypto zstd LZ4 Snappy CurlHeaders Pugi nlohmann_json CLI11 StaticHDF5"
)


def configure(folder, *settings):
    missing = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in OTHER_PACKAGES.split()]
    source = ROOT / "examples/core"
    return attempt("cmake", "-GNinja", "-S", source, "-B", folder, *missing, *settings)


@pytest.fixture(scope="module")
def first_row(tmp_path_factory):
    folder = tmp_path_factory.mktemp("core")
    result = configure(folder, "-DCMAKE_BUILD_TYPE=Release")
    assert result.returncode == 0, result.stderr
    run("cmake", "--build", folder, "--parallel", "2")
    return folder / "first_row"


def test_the_example_reads_a_shard_that_the_reference_wrote(first_row, tmp_path):
    weight = np.arange(12).reshape(4, 3) / 2
    save_file({"weight": weight.astype(ml_dtypes.bfloat16)}, tmp_path / "part.safetensors")
    index = '{"weight_map": {"weight": "part.safetensors"}}'
    (tmp_path / "model.safetensors.index.json").write_text(index)
    assert run(first_row, tmp_path, "weight").split() == ["0", "0.5", "1"]


def test_it_links_only_fmt_simdjson_and_the_compilers_own(first_row):
    names = {re.match(r"lib([^.]+)", name)[1] for name in libraries_of(first_row)}
    assert names - {"c", "m", "stdc++", "gcc_s"} <= {"fmt", "simdjson"}


def test_it_has_no_code_for_other_formats_stores_or_devices(first_row):
    symbols = run("nm", "--demangle", first_row.parent / "tensorkeep/src/libtensorkeep_core.a")
    assert "tensorkeep::save_sharded" in symbols
    assert not re.search(r"tensorkeep::(pickle::|remote::|gguf::|load_driver)", symbols)


@pytest.mark.parametrize(
    ("option", "package"),
    [("STORES", "libpugixml-dev"), ("FORMATS", "libzstd-dev"), ("ISAL", "libisal-dev")],
)
def test_an_option_asks_for_its_own_packages_alone(option, package, tmp_path):
    result = configure(tmp_path, f"-DTENSORKEEP_{option}=ON")
    assert result.returncode != 0
    asked = set(re.findall(r"libpugixml-dev|libzstd-dev|libisal-dev", result.stderr))
    assert asked == {package}
