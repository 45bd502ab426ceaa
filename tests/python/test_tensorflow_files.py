"""TensorFlow's files. test_formats.py checks their values."""

import shutil

import pytest

import tensorkeep
from support import FORMAT_FIXTURES, run_cli
from wire_support import field

FIXTURES = FORMAT_FIXTURES / "tensorflow"
ERRORS = (tensorkeep.SafetensorError, OSError)


@pytest.fixture
def files(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "files")


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    "name",
    [
        "partitioned/checkpoint",
        "partitioned/model-1",
        "partitioned/model-1.index",
        "partitioned/model-1.data-00001-of-00003",
        "v1_partitioned/model-1-00001-of-00003",
    ],
)
def test_any_file_of_a_checkpoint_opens_all_of_it(name):
    assert sorted(tensorkeep.open(FIXTURES / name)) == ["layer/columns", "long", "rows", "step"]


def test_a_meta_graph_opens_its_checkpoint(files):
    node = field(1, field(1, "rows"), field(2, "VariableV2"))
    for name in ("model-1.meta", "alone.meta"):
        (files / "partitioned" / name).write_bytes(field(1, field(5, "1.15")) + field(2, node))
    assert "rows" in tensorkeep.open(files / "partitioned/model-1.meta")
    with pytest.raises(ERRORS, match="Get its checkpoint"):
        tensorkeep.open(files / "partitioned/alone.meta")


@pytest.mark.parametrize(
    ("model", "file", "at"),
    [
        ("dtypes", "dtypes/model.data-00000-of-00001", 1),
        ("dtypes", "dtypes/model.index", 30),
        ("big_endian", "big_endian/model.data-00000-of-00001", 1),
        ("partitioned", "partitioned/model-1.data-00001-of-00003", 100),
        ("v1_partitioned", "v1_partitioned/model-1-00001-of-00003", 1000),
        ("v1_snappy.ckpt", "v1_snappy.ckpt", 500),
        ("saved_model", "saved_model/variables/variables.data-00000-of-00001", -5),
    ],
)
def test_one_wrong_bit_fails_a_crc(model, file, at, files, path):
    flip(files / file, at)
    done = run_cli("convert", files / model, path)
    assert "CRC" in done.stderr
    assert file in done.stderr
    assert not path.exists()


@pytest.mark.parametrize(
    "file",
    [
        "dtypes/model.index",
        "dtypes/model.data-00000-of-00001",
        "v1.ckpt",
        "frozen.pb",
        "saved_model/saved_model.pb",
    ],
)
def test_a_cut_off_file_says_so(file, files):
    (files / file).write_bytes((files / file).read_bytes()[:201])
    with pytest.raises(ERRORS, match=r"tensorflow.*cut off"):
        tensorkeep.open(files / file)


@pytest.mark.parametrize(
    "file", ["partitioned/model-1.data-00001-of-00003", "v1_partitioned/model-1-00001-of-00003"]
)
def test_a_missing_shard_is_named(file, files):
    (files / file).unlink()
    with pytest.raises(ERRORS, match=r"00001-of-00003.* is missing"):
        tensorkeep.open((files / file).parent)


def test_the_checkpoint_file_chooses_among_several(files):
    for file in (files / "dtypes").iterdir():
        shutil.copy(file, files / "partitioned" / file.name.replace("model", "é"))
    state = files / "partitioned" / "checkpoint"
    assert "rows" in tensorkeep.open(state.parent)
    state.write_text('model_checkpoint_path: "/another/machine/\\303\\251"\n')
    assert "float32" in tensorkeep.open(state.parent)
    state.unlink()
    with pytest.raises(ERRORS, match="several checkpoints"):
        tensorkeep.open(state.parent)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_the_checkpoint_file_cannot_leave_its_folder(is_absolute, files):
    outside = (files / "dtypes/model").as_posix() if is_absolute else "../dtypes/model"
    (files / "partitioned/checkpoint").write_text(f'model_checkpoint_path: "{outside}"\n')
    with pytest.raises(ERRORS, match="is not in the folder"):
        tensorkeep.open(files / "partitioned")


def test_variables_without_their_checkpoint_are_not_dropped_in_silence(files, path):
    shutil.rmtree(files / "saved_model/variables")
    assert "not in the graph" in run_cli("convert", files / "saved_model", path).stderr
    assert not path.exists()


def test_text_is_skipped_and_complex128_is_refused(path):
    assert "text" in str(tensorkeep.open(FIXTURES / "dtypes").skipped)
    assert "its dtype, complex128" in run_cli("convert", FIXTURES / "complex128", path).stderr
    assert not path.exists()
