"""TensorFlow Lite's names and refusals. test_formats.py checks the values."""

import shutil

import pytest

import tensorkeep
from support import FORMAT_FIXTURES
from tensorkeep import SafetensorError

FILES = FORMAT_FIXTURES / "tflite"


def test_a_shared_weight_is_listed_once_and_scales_take_no_tensors_name():
    model = tensorkeep.open(FILES / "names.tflite")
    assert sorted(model) == [
        *("shared", "shared#2", "shared#2.scale", "shared#2.zero_point"),
        *("shared.scale", "shared.scale#2", "shared.zero_point", "subgraph0.2"),
    ]
    assert model["shared.scale"].shape == (2, 3)
    assert model.quantized["shared"].scheme == "TFLite 8-bit per tensor"


def test_text_and_a_custom_operators_data_are_listed():
    skipped = dict(tensorkeep.open(FILES / "names.tflite").skipped)
    assert skipped["words"] == "it is text"
    assert "edgetpu-custom-op" in skipped["subgraph0.operator0"]


def test_complex128_is_refused_by_name():
    with pytest.raises(SafetensorError, match=r"wide.*complex128"):
        tensorkeep.open(FILES / "refused.tflite")


def test_scales_that_do_not_fit_are_kept_and_not_applied():
    model = tensorkeep.open(FILES / "refused.tflite", skip_unsupported=True)
    assert list(model) == ["codes", "codes.scale", "codes.zero_point"]
    with pytest.raises(SafetensorError, match=r"codes.*shape \[2\] and not \[1, 3\]"):
        tensorkeep.open(FILES / "refused.tflite", skip_unsupported=True, dequantize=True)


def test_a_sparse_index_outside_the_tensor_is_an_error():
    with pytest.raises(SafetensorError, match="indices do not fit"):
        tensorkeep.open(FILES / "stray_index.tflite")["rows"].load()


def test_tables_that_are_listed_again_and_again_are_an_error():
    with pytest.raises(SafetensorError, match="far more than a model of its size"):
        tensorkeep.open(FILES / "repeated.tflite")


@pytest.mark.parametrize("name", ["loop.tflite", "appended.tflite"])
@pytest.mark.parametrize("size", [5, 8, 100, -300])
def test_a_file_that_is_cut_off_says_so(name, size, tmp_path):
    (tmp_path / name).write_bytes((FILES / name).read_bytes()[:size])
    with pytest.raises(SafetensorError, match="not valid as tflite: it is cut off"):
        tensorkeep.open(tmp_path / name)


def test_an_external_file_must_be_there(tmp_path):
    shutil.copy(FILES / "external/model.tflite", tmp_path)
    with pytest.raises((SafetensorError, OSError), match=r"weights\.dat.* is missing"):
        tensorkeep.open(tmp_path / "model.tflite")


def test_an_external_file_cannot_be_outside_the_folder(tmp_path):
    data = (FILES / "external/model.tflite").read_bytes()
    shutil.copy(FILES / "external/weights.dat", tmp_path / "ghts.dat")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/model.tflite").write_bytes(data.replace(b"weights.dat", b"../ghts.dat"))
    with pytest.raises(SafetensorError, match="not a name inside its folder"):
        tensorkeep.open(tmp_path / "inner/model.tflite")
