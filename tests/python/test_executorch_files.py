"""ExecuTorch's external data and refusals. test_formats.py checks the values."""

import shutil

import pytest

import tensorkeep
from support import FORMAT_FIXTURES
from tensorkeep import SafetensorError

FILES = FORMAT_FIXTURES / "executorch"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FILES / "external", tmp_path / "model")


def test_a_delegates_blob_and_the_data_beside_it_are_listed(tmp_path):
    for name in ("delegated.pte", "dtypes.ptd"):
        shutil.copy(FILES / name, tmp_path)
    skipped = dict(tensorkeep.open(tmp_path).skipped)
    assert list(skipped) == ["forward.delegate0", "dtypes.ptd"]
    assert "XnnpackBackend" in skipped["forward.delegate0"]


def test_a_missing_external_constant_is_named(folder):
    (folder / "bias.ptd").unlink()
    with pytest.raises((SafetensorError, OSError), match=r"conv\.bias.*in a \.ptd file"):
        tensorkeep.open(folder)


def test_two_files_with_one_key_are_not_chosen_between(folder):
    shutil.copy(folder / "bias.ptd", folder / "tuned.ptd")
    with pytest.raises(SafetensorError, match=r"both .bias\.ptd. and .tuned\.ptd."):
        tensorkeep.open(folder)


def test_the_data_of_another_program_is_an_error(folder):
    shutil.copy(FILES / "short.ptd", folder / "bias.ptd")
    with pytest.raises(SafetensorError, match="another type or shape"):
        tensorkeep.open(folder)


def test_data_that_the_program_does_not_name_is_listed(folder):
    shutil.copy(FILES / "dtypes.ptd", folder)
    model = tensorkeep.open(folder)
    assert sorted(model) == ["conv.bias", "conv.weight"]
    assert "dtypes.ptd" in dict(model.skipped)["blob"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("packed", "no dtype for quint4x2"), ("short", "has 6 bytes"), ("disordered", "dim_order")],
)
def test_a_layout_that_cannot_be_read_is_an_error(name, message):
    with pytest.raises(SafetensorError, match=rf"conv\.bias.*{message}"):
        tensorkeep.open(FILES / f"{name}.ptd")


@pytest.mark.parametrize("name", ["segment.pte", "delegated.pte", "dtypes.ptd"])
@pytest.mark.parametrize("size", [5, 20, 100, -1])
def test_a_file_that_is_cut_off_says_so(name, size, tmp_path):
    (tmp_path / name).write_bytes((FILES / name).read_bytes()[:size])
    with pytest.raises(SafetensorError, match="not valid as executorch: it is cut off"):
        tensorkeep.open(tmp_path / name)


def test_another_version_of_the_schema_is_named(tmp_path):
    (tmp_path / "model").write_bytes((FILES / "segment.pte").read_bytes().replace(b"ET12", b"ET13"))
    with pytest.raises(SafetensorError, match="ET13"):
        tensorkeep.open(tmp_path / "model")
