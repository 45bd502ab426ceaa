"""Where ModelOpt, Mistral and ComfyUI keep their settings, and how they lay out their scales."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
from model_support import config_of, convert, fixture_as, fixture_config, floats_of, write_folder
from quantized_support import FIXTURES
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_rank

NAME = "layer.weight"


def floats_as(fixture, module, **options):
    return {f"{module}.weight": floats_of(FIXTURES / fixture, **options)[NAME]}


def shares_of(folder, plan, tmp_path, name=NAME):
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    ranks = tmp_path / "ranks"
    done = run_cli("split", folder, ranks, "--tp", 2, "--plan", tmp_path / "plan.json")
    assert done.returncode == 0, done.stderr
    return [floats_of(file)[name] for file in sorted(ranks.glob("rank-*.safetensors"))]


@pytest.mark.parametrize(
    ("fixture", "scheme"),
    [
        ("nvfp4", "NVFP4"),
        ("modelopt-nvfp4", "NVFP4"),
        ("comfyui-nvfp4", "NVFP4"),
        ("mxfp8", "MXFP8"),
        ("modelopt-fp8-block", "FP8 32x32 blocks"),
    ],
)
def test_the_scheme_is_named(fixture, scheme):
    assert tensorkeep.open(FIXTURES / fixture).quantized[NAME].scheme == scheme


def modelopt_folder(folder, tensors, **settings):
    write_folder(folder, tensors, {"dtype": "bfloat16"})
    own = {"producer": {"name": "modelopt"}, "quantization": settings}
    (folder / "hf_quant_config.json").write_text(json.dumps(own))
    return folder


def test_modelopts_own_file_is_read_follows_a_split_and_goes_with_the_codes(tmp_path):
    tensors = fixture_as("modelopt-nvfp4", "layer")
    folder = modelopt_folder(tmp_path / "in", tensors, quant_algo="NVFP4", exclude_modules=["a"])
    expected = floats_as("modelopt-nvfp4", "layer")
    report = convert(folder, tmp_path / "out", dequantize=True)
    assert_same(load_file(tmp_path / "out/model.safetensors"), expected)
    assert set(report.skipped) == {"hf_quant_config.json", "layer.input_scale"}
    assert torch.equal(torch.cat(shares_of(folder, {NAME: 1}, tmp_path), 1), expected[NAME])


def test_modelopts_mixed_precision(tmp_path):
    tensors = fixture_as("modelopt-nvfp4", "a") | fixture_as("modelopt-fp8", "b")
    layers = {"a": {"quant_algo": "NVFP4", "group_size": 16}, "b": {"quant_algo": "FP8"}}
    modelopt_folder(tmp_path, tensors, quant_algo="MIXED_PRECISION", quantized_layers=layers)
    assert_same(
        floats_of(tmp_path), floats_as("modelopt-nvfp4", "a") | floats_as("modelopt-fp8", "b")
    )
    layers["a"]["quant_algo"] = "W4A16_AWQ"
    modelopt_folder(tmp_path, tensors, quant_algo="MIXED_PRECISION", quantized_layers=layers)
    with pytest.raises(SafetensorError, match="'W4A16_AWQ' is not supported"):
        floats_of(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_algo": "NVFP4_AWQ"}, "'NVFP4_AWQ' is not supported"),
        ({"weight_scale_encoding": "other"}, "weight_scale_encoding"),
        ({"pre_quant_scale": True}, "pre_quant_scale"),
        ({"group_size": 32}, "scales have the shape"),
    ],
)
def test_what_else_modelopt_writes_is_refused(settings, message, tmp_path):
    config = fixture_config("modelopt-nvfp4", **settings)
    write_folder(tmp_path, fixture_as("modelopt-nvfp4", "layer"), config)
    with pytest.raises(SafetensorError, match=message):
        floats_of(tmp_path)


def test_nvfp4_with_no_config_and_no_marks_is_not_guessed(tmp_path):
    write_folder(tmp_path, fixture_as("modelopt-nvfp4", "layer"))
    with pytest.raises(SafetensorError, match=r"no config\.json"):
        floats_of(tmp_path)


@pytest.mark.parametrize("dimension", [0, 1, 2])
def test_modelopts_fused_experts_are_stored_with_their_inputs_first(dimension, tmp_path):
    one, name = fixture_as("modelopt-nvfp4", "a"), "experts.down_proj"

    def fused(matrix):
        return matrix.view(2, 32, -1).transpose(1, 2).contiguous()

    tensors = {
        name: fused(one["a.weight"]),
        f"{name}_weight_scale": fused(one["a.weight_scale"]),
        f"{name}_weight_scale_2": one["a.weight_scale_2"],
        f"{name}_input_scale": one["a.input_scale"],
    }
    folder = write_folder(tmp_path / "in", tensors, fixture_config("modelopt-nvfp4"))
    expected = fused(floats_of(FIXTURES / "modelopt-nvfp4")[NAME])
    assert_same(floats_of(folder), {name: expected})
    shares = shares_of(folder, {name: dimension}, tmp_path, name)
    assert torch.equal(torch.cat(shares, dimension), expected)


def test_transformers_own_mxfp8(tmp_path):
    parts = fixture_as("mxfp8", "layer")
    parts["layer.weight_scale_inv"] = parts.pop("layer.weight_scale")
    config = {"dtype": "bfloat16", "quantization_config": {"quant_method": "mxfp8"}}
    assert_same(floats_of(write_folder(tmp_path, parts, config)), floats_as("mxfp8", "layer"))


BLOCKS = {"qscheme_weight": "BLOCK", "block_size_out": 16, "block_size_in": 32}


def mistral_folder(folder, fixture, **params):
    folder.mkdir()
    parts = fixture_as(fixture, "layer") | {"layer.qscale_act": torch.ones(())}
    (scale,) = {"layer.weight_scale", "layer.weight_scale_inv"} & set(parts)
    parts["layer.qscale_weight"] = parts.pop(scale)
    save_file(parts, folder / "consolidated.safetensors")
    (folder / "params.json").write_text(json.dumps({"dim": 128, **params}))
    return folder


@pytest.mark.parametrize(
    ("fixture", "params"),
    [
        ("fp8-tensor", {"quantization": {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}}),
        ("fp8-ragged", {"quantization": {"qformat_weight": "fp8_e4m3", **BLOCKS}}),
        ("nvfp4", {"quantization_config": config_of(FIXTURES / "nvfp4")["quantization_config"]}),
    ],
)
def test_mistrals_own_layout(fixture, params, tmp_path):
    folder, expected = (
        mistral_folder(tmp_path / "in", fixture, **params),
        floats_as(fixture, "layer"),
    )
    assert_same(floats_of(folder), expected)
    convert(folder, tmp_path / "floats", dequantize=True)
    assert_same(tensorkeep.open(tmp_path / "floats", "pt").load(), expected)
    assert config_of(tmp_path / "floats", "params.json") == {"dim": 128}
    assert not convert(folder, tmp_path / "copy").left_alone
    assert_same(floats_of(tmp_path / "copy"), expected)
    convert(folder / "consolidated.safetensors", f"{tmp_path}/one/")
    assert_same(floats_of(tmp_path / "one"), expected)
    if fixture != "fp8-ragged":
        assert torch.equal(torch.cat(shares_of(folder, {NAME: 0}, tmp_path)), expected[NAME])


def test_an_unknown_setting_of_mistrals_is_named(tmp_path):
    settings = {"qformat_weight": "fp8_e4m3", "novelty": 1}
    with pytest.raises(SafetensorError, match="Mistral setting 'novelty'"):
        floats_of(mistral_folder(tmp_path / "in", "fp8-tensor", quantization=settings))


def listed_in_metadata(folder, kind, module="layer", listed="layer"):
    parts = fixture_as(f"comfyui-{kind}", module)
    del parts[f"{module}.comfy_quant"]
    marks = {"_quantization_metadata": json.dumps({"layers": {listed: {"format": kind}}})}
    return write_folder(folder, parts, metadata=marks)


@pytest.mark.parametrize("kind", ["nvfp4", "mxfp8"])
def test_comfyuis_list_of_layers(kind, tmp_path):
    module = "model.diffusion_model.layer"
    expected = floats_as(f"comfyui-{kind}", module)
    folder = listed_in_metadata(tmp_path / "in", kind, module)
    assert_same(floats_of(folder), expected)
    ((name, whole),) = expected.items()
    assert torch.equal(torch.cat(shares_of(folder, {name: 1}, tmp_path, name), 1), whole)
    with pytest.raises(SafetensorError, match="marks do not say in which format"):
        floats_of(listed_in_metadata(tmp_path / "other", kind, listed="another"))


def test_comfyuis_tiles_are_padded_and_a_split_keeps_them_whole(tmp_path):
    parts = fixture_as("comfyui-nvfp4", "layer")
    write_folder(tmp_path, parts | {NAME: parts[NAME][:144, :40].clone()})
    assert torch.equal(
        floats_of(tmp_path)[NAME], floats_of(FIXTURES / "comfyui-nvfp4")[NAME][:144, :80]
    )
    with pytest.raises(SafetensorError, match="inside a group of 128"):
        load_rank(tmp_path, {NAME: 0}, 0, 2)
    write_folder(tmp_path, parts | {"layer.weight_scale": parts["layer.weight_scale"][:144]})
    with pytest.raises(SafetensorError, match=r"ComfyUI's would be F8_E4M3 \[256, 8\]"):
        floats_of(tmp_path)
