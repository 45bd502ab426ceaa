"""Each setting and part of a scheme is applied, known to be harmless, or refused by name."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorkeep
import tensorkeep.torch
from model_support import convert, fixture_as, fixture_config, floats_of, scaled_fp8, write_folder
from quantized_support import FIXTURES
from support import assert_same
from tensorkeep import SafetensorError

ONE_OF_EACH = [
    "gptq-4",
    "awq",
    "fp8-transformers",
    "packed-4",
    "nf4",
    "mlx-4",
    "modelopt-fp8",
    "nvfp4",
    "mxfp4-experts",
]
UNKNOWN_BLOCKS = {"num_bits": 4, "strategy": "group", "group_size": 32, "sub_block_structure": [2]}
WEIGHT = torch.randn(64, 96, generator=torch.Generator().manual_seed(0)) * 0.02


@pytest.mark.parametrize("fixture", ONE_OF_EACH)
def test_an_unknown_setting_is_refused_unless_it_is_unset(fixture, tmp_path):
    tensors = fixture_as(fixture, "layer")
    write_folder(tmp_path, tensors, fixture_config(fixture, a=None, b={}, c=[]))
    assert_same(floats_of(tmp_path), floats_of(FIXTURES / fixture))
    write_folder(tmp_path, tensors, fixture_config(fixture, novelty=2))
    with pytest.raises(SafetensorError, match="setting 'novelty'"):
        floats_of(tmp_path)
    assert_same(tensorkeep.open(tmp_path, "pt").load(dtype="float64"), tensors)


@pytest.mark.parametrize(
    ("fixture", "settings", "named"),
    [
        ("gptq-4", {"rotation": "hadamard"}, "rotation"),
        ("gptq-4", {"dynamic": {"+:.*": {"adapter": {"rank": 8}}}}, "adapter"),
        ("gptq-4", {"format": "gptq_v2"}, "checkpoint_format"),
        ("fp8-transformers", {"weight_scale_semantics": "other"}, "weight_scale_semantics"),
        ("fp8-transformers", {"quant_algo": "NVFP4"}, "quant_algo"),
        ("packed-4", {"format": "marlin-24"}, "format"),
        ("packed-4", {"config_groups": {"g": {"weights": UNKNOWN_BLOCKS}}}, "sub_"),
        ("mlx-4", {"layer": {"bits": 4, "group_size": 32, "global_scale": True}}, "global_scale"),
    ],
)
def test_a_setting_that_changes_the_values_is_named(fixture, settings, named, tmp_path):
    write_folder(tmp_path, fixture_as(fixture, "layer"), fixture_config(fixture, **settings))
    with pytest.raises(SafetensorError, match=named):
        floats_of(tmp_path)


def settings_that_libraries_write():
    import transformers as t
    from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme

    groups = {"group_0": preset_name_to_scheme("W4A16", ["Linear"])}
    groups["group_0"].weights.group_size = 32
    packed = QuantizationConfig(config_groups=groups, format="pack-quantized")
    return {
        "gptq-4": t.GPTQConfig(4, group_size=32).to_dict(),
        "awq": t.AwqConfig(4, group_size=32).to_dict(),
        "fp8-transformers": t.FineGrainedFP8Config(weight_block_size=(16, 32)).to_dict(),
        "packed-4": packed.model_dump(mode="json"),
        "nf4": t.BitsAndBytesConfig(load_in_4bit=True).to_dict(),
        "mxfp4-experts": t.Mxfp4Config().to_dict(),
    }


def test_every_setting_that_the_libraries_write_is_known(tmp_path):
    for fixture, settings in settings_that_libraries_write().items():
        config = {"dtype": "bfloat16", "quantization_config": settings}
        folder = write_folder(tmp_path / fixture, fixture_as(fixture, "layer"), config)
        assert_same(floats_of(folder), floats_of(FIXTURES / fixture))


@pytest.mark.parametrize("fixture", ONE_OF_EACH[:-1])
@pytest.mark.parametrize("part", ["pre_quant_scale", "weight_scale_2", "weight.offset"])
def test_an_unknown_part_is_refused(fixture, part, tmp_path):
    tensors = fixture_as(fixture, "layer") | {"layer.bias": torch.ones(2)}
    write_folder(tmp_path, tensors, fixture_config(fixture))
    assert set(floats_of(tmp_path)) == {"layer.weight", "layer.bias"}
    write_folder(tmp_path, tensors | {f"layer.{part}": torch.ones(2)}, fixture_config(fixture))
    with pytest.raises(SafetensorError, match=f"'layer.{part}'.*no known part"):
        floats_of(tmp_path)


def inverse_fp8(rows, columns, grid):
    """As GPTQModel stores it, and the weight that it decodes."""
    blocks = WEIGHT.reshape(64 // rows, rows, 96 // columns, columns)
    scales = 448 / blocks.abs().amax((1, 3), keepdim=True)
    codes = (blocks * scales).to(torch.float8_e4m3fn)
    tensors = {"fc.weight": codes.reshape(64, 96), "fc.weight_scale_inv": scales.reshape(grid)}
    return tensors, {"fc.weight": (codes.float() / scales).reshape(64, 96)}


@pytest.mark.parametrize(
    ("method", "layout"),
    [("row", (1, 96, [64])), ("tensor", (64, 96, [])), ("block", (16, 48, [4, 2]))],
)
def test_gptqmodels_fp8_is_divided_by_its_scales(method, layout, tmp_path):
    tensors, expected = inverse_fp8(*layout)
    settings = {"quant_method": "fp8", "bits": 8, "group_size": -1, "format": "float8_e4m3fn"}
    settings |= {"weight_scale_method": method, "weight_scale_semantics": "inverse"}
    folder = write_folder(tmp_path / "in", tensors, {"quantization_config": settings})
    assert_same(floats_of(folder), expected)

    (folder / "config.json").unlink()
    if method == "row":
        assert_same(floats_of(folder), expected)
    else:
        with pytest.raises(SafetensorError, match="may be a divisor"):
            floats_of(folder)


@pytest.mark.parametrize("name", ["fp8-transformers", "fp8-block", "fp8-channel"])
def test_a_lone_files_blocks_come_from_its_shapes(name, tmp_path):
    write_folder(tmp_path, fixture_as(name, "layer"))
    assert_same(floats_of(tmp_path), floats_of(FIXTURES / name, dtype="float32"))


def test_blocks_that_shapes_leave_open_are_not_guessed(tmp_path):
    codes = torch.ones(192, 192).to(torch.float8_e4m3fn)
    write_folder(tmp_path, {"fc.weight": codes, "fc.weight_scale_inv": torch.ones(2, 2)})
    with pytest.raises(SafetensorError, match="weight_block_size"):
        floats_of(tmp_path)


def test_a_marked_file_is_read_by_its_marks_whatever_lies_beside_it(tmp_path):
    codes, scale = scaled_fp8(WEIGHT)
    tensors = {"fc.weight": codes, "fc.weight_scale": scale}

    def marked(layer):
        marks = {"_quantization_metadata": json.dumps({"layers": {"fc": layer}})}
        return write_folder(tmp_path, tensors, fixture_config("gptq-4"), marks)

    assert_same(
        floats_of(marked({"format": "float8_e4m3fn"})), {"fc.weight": codes.float() * scale}
    )
    with pytest.raises(SafetensorError, match=r"'fc\.weight'.*'int8_tensorwise'"):
        floats_of(marked({"format": "int8_tensorwise"}))


def test_mistrals_own_name_for_a_scale_is_known(path):
    codes, scale = scaled_fp8(WEIGHT)
    save_file({"wq.weight": codes, "wq.qscale_weight": scale, "wq.qscale_act": scale + 1}, path)
    assert_same(floats_of(path), {"wq.weight": codes.float() * scale})


@pytest.mark.parametrize("fixture", ["fp8-channel", "gptq-4", "nf4-nested", "bitsandbytes-8"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_dequantized_weight_is_rounded_once(fixture, dtype, path):
    convert(FIXTURES / fixture, path, dequantize=True, dtype="float32")
    exact = load_file(path)["layer.weight"]
    assert not torch.equal(exact, floats_of(FIXTURES / fixture)["layer.weight"].float())
    expected = {"layer.weight": exact.to(dtype)}
    assert_same(floats_of(FIXTURES / fixture, dtype=dtype), expected)
    convert(FIXTURES / fixture, path, dequantize=True, dtype=dtype, force=True)
    assert_same(load_file(path), expected)


@pytest.mark.parametrize("fixture", [*ONE_OF_EACH, "nf4-fsdp", "nf4-nested", "bitsandbytes-8"])
def test_a_part_is_left_alone_in_a_shard_without_its_codes(fixture, path):
    parts = fixture_as(fixture, "layer")
    codes = tensorkeep.open(FIXTURES / fixture).quantized["layer.weight"].parts[0]
    others = {name: each for name, each in parts.items() if name != codes}
    for tensors in (parts, others, *({name: each} for name, each in others.items())):
        save_file(tensors | {"norm.scale": torch.ones(2)}, path)
        loaded = tensorkeep.torch.load_file(path, dtype=torch.float64)
        assert_same(loaded, tensors | {"norm.scale": torch.ones(2).double()})


def test_a_float_models_own_scales_are_cast(path):
    tensors = {"splats.scales": torch.ones(4, 3), "splats.means": torch.ones(4, 3)}
    save_file(tensors | {"ids": torch.ones(2, 2).int(), "scale": torch.ones(())}, path)
    loaded = tensorkeep.torch.load_file(path, dtype=torch.float16)
    assert {name for name, each in loaded.items() if each.dtype != torch.float16} == {"ids"}
