"""What test_formats.py does not check of Paddle's files."""

import pickle
import shutil

import numpy as np
import pytest

import tensorkeep
from pickle_support import read_all, refusal
from support import FORMAT_FIXTURES, assert_same, run_cli
from tensorkeep.torch import load_state

FILES = FORMAT_FIXTURES / "paddle"


@pytest.mark.parametrize(
    ("name", "more", "dtype"),
    [
        ("m.pkl", {}, "U16"),
        ("m.pkl", {"StructuredToParameterName@@": {"w": "linear_0.w_0"}}, "BF16"),
        ("m.pdparams", {}, "BF16"),
    ],
)
def test_uint16_is_bfloat16_only_in_a_file_of_paddle(name, more, dtype, tmp_path):
    (tmp_path / name).write_bytes(pickle.dumps({"w": np.ones(2, "u2"), **more}))
    assert tensorkeep.open(tmp_path / name)["w"].dtype == dtype


@pytest.mark.parametrize(("name", "found"), [("m.pdparams", "w"), ("m.pkl", "w.1")])
def test_a_name_with_an_array_is_a_tensor_only_in_a_file_of_paddle(name, found, tmp_path):
    (tmp_path / name).write_bytes(pickle.dumps({"w": ("linear_0.w_0", np.ones(2))}))
    assert list(tensorkeep.open(tmp_path / name)) == [found]


def test_a_missing_slice_is_named(tmp_path):
    state = pickle.loads((FILES / "slices.pdparams").read_bytes())
    del state["float16@@.1"]
    (tmp_path / "m.pdparams").write_bytes(pickle.dumps(state))
    assert "slice 'float16@@.1' is missing" in refusal(tmp_path / "m.pdparams")


def test_a_nested_state_keeps_its_structure_and_its_dtypes(path):
    done = run_cli("convert", FILES / "nested.ckpt", path, "--keep-structure")
    assert done.returncode == 0, done.stderr
    state = load_state(path)
    assert state["epoch"] == 3
    assert state["more"][0].dtype.name == "bfloat16"


def test_the_call_of_eval_that_paddle_writes_is_an_import():
    assert "builtins.eval" in tensorkeep.open(FILES / "dense.ckpt").unsafe_imports


@pytest.mark.parametrize("folder", ["json", "protobuf"])
def test_a_folder_stands_for_its_inference_model(folder):
    assert list(read_all(FILES / folder)) == list(read_all(FILES / folder / "inference.pdiparams"))


@pytest.mark.parametrize("program", [None, "protobuf/inference.pdmodel"])
def test_tensors_are_numbered_without_their_program(program, tmp_path, path):
    weights = shutil.copy(FILES / "json/inference.pdiparams", tmp_path)
    if program:
        shutil.copy(FILES / program, tmp_path)
    assert "are numbered" in run_cli("convert", weights, path).stderr
    named = read_all(FILES / "json").values()
    assert_same(read_all(path), {str(number): each for number, each in enumerate(named)})


def test_a_program_is_named_for_what_it_is(tmp_path):
    shutil.copy(FILES / "protobuf/inference.pdmodel", tmp_path)
    assert "Open the .pdiparams file" in refusal(tmp_path / "inference.pdmodel")
