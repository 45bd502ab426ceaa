"""torchao's checkpoints, which tests/fixtures/make_torchao.py wrote, against its own values."""

import json
import shutil

import pytest
import torch
import transformers

import tensorkeep
from support import FORMAT_FIXTURES, assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file

FOLDER = FORMAT_FIXTURES / "torchao"
FILES = ["current.pt", "between.pt", "affine.pt", "flat.safetensors"]


def expected_of(name):
    return load_file(FOLDER / f"{name.split('.')[0]}.expected.safetensors")


@pytest.mark.parametrize("name", FILES)
def test_the_floats_and_their_slices_are_torchaos(name):
    model, expected = tensorkeep.open(FOLDER / name, "pt", dequantize=True), expected_of(name)
    assert_same(model.load(), expected)
    for key, whole in expected.items():
        assert_same({key: model[key][1:, 3:]}, {key: whole[1:, 3:]})


@pytest.mark.parametrize("name", ["current.pt", "flat.safetensors"])
def test_a_cast_rounds_once_and_the_scales_of_activations_are_reported(name, path):
    report = tensorkeep.convert(
        FOLDER / name, path, dequantize=True, include=["nvfp4*"], dtype="float32"
    )
    wide, narrow = load_file(path)["nvfp4_tiled.weight"], expected_of(name)["nvfp4_tiled.weight"]
    assert torch.equal(wide.bfloat16(), narrow)
    assert not torch.equal(wide, narrow.float())
    assert any(each.endswith("act_per_tensor_scale") for each in report.skipped)
    assert not any("_type" in each for each in (tensorkeep.open(path).metadata() or {}).values())


@pytest.mark.parametrize("form", ["safetensors", "pickle"])
def test_a_dequantized_folder_loads_in_transformers(form, tmp_path):
    folder = FOLDER / "llama"
    if form == "pickle":
        (folder := tmp_path / "old").mkdir()
        shutil.copy(FOLDER / "llama" / "config.json", folder)
        shutil.copy(FOLDER / "llama.bin", folder / "pytorch_model.bin")
    done = run_cli("convert", folder, f"{tmp_path}/floats/", "--dequantize")
    assert done.returncode == 0, done.stderr
    assert "quantization_config" not in json.loads((tmp_path / "floats/config.json").read_text())
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "floats")
    assert_same(model.state_dict(), expected_of("llama"))


def test_the_stored_form_is_described_and_can_be_copied(tmp_path):
    assert "model.layers.0.mlp.up_proj.weight" in tensorkeep.open(FOLDER / "llama").quantized
    tensorkeep.convert(FOLDER / "llama", f"{tmp_path}/copy/")
    copy = tensorkeep.open(tmp_path / "copy", "pt", dequantize=True)
    assert_same(copy.load(), expected_of("llama"))


def test_pickled_weights_are_refused_without_dequantize_unless_they_are_quantized_again(tmp_path):
    with pytest.raises(SafetensorError, match=r"'int8\.weight'.*Int8Tensor.*Add --dequantize"):
        tensorkeep.open(FOLDER / "current.pt")
    output = tmp_path / "comfy.safetensors"
    tensorkeep.convert(
        FOLDER / "current.pt", output, quantize="fp8-comfy", quantize_only=["int8.weight"]
    )
    assert list(tensorkeep.open(output).quantized) == ["int8.weight"]


def test_what_cannot_be_decoded_is_refused_by_name():
    model = tensorkeep.open(FOLDER / "refused.pt", dequantize=True, skip_unsupported=True)
    assert list(model) == ["plain"]
    assert "Int4TilePackedTo4dTensor" in model.skipped["tiled"]
    assert "'rotation'" in model.skipped["odd"]
    assert "transposed" in model.skipped["transposed"]


def test_swizzled_scales_that_were_transposed_are_refused(path):
    name = "nvfp4_tiled._weight_scale"
    parts = load_file(FOLDER / "flat.safetensors")
    parts[name] = parts[name].t().contiguous()
    metadata = tensorkeep.open(FOLDER / "flat.safetensors").metadata()
    tensorkeep.torch.save_file(parts, path, metadata)
    with pytest.raises(SafetensorError, match="NVFP4Tensor whose scale"):
        tensorkeep.open(path, dequantize=True)


def test_codes_without_their_description_are_not_passed_off_as_floats(path):
    tensorkeep.torch.save_file(load_file(FOLDER / "flat.safetensors"), path)
    with pytest.raises(SafetensorError, match="metadata does not describe"):
        tensorkeep.open(path, dequantize=True)
