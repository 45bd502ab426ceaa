"""Quantized checkpoints, as their own libraries packed and decoded them."""

import json
import shutil

import pytest
import torch

import tensorkeep
from quantized_support import FIXTURES, change_weights, digest, edit_json
from support import assert_same, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_file, load_rank, save_file

EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
NAME = "layer.weight"
# Their groups do not allow two equal halves.
UNSPLITTABLE = {"nf4-odd", "fp8-ragged"}


def floats_of(folder):
    return tensorkeep.open(folder, "pt", dequantize=True)[NAME]


def copy_of(name, tmp_path, **settings):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "copy")
    if settings:
        edit_json(folder / "config.json", lambda each: each["quantization_config"].update(settings))
    return folder


@pytest.mark.parametrize("name", EXPECTED)
def test_values_equal_the_librarys_whole_and_in_slices(name):
    assert list(tensorkeep.open(FIXTURES / name, dequantize=True)) == [NAME]
    lazy = floats_of(FIXTURES / name)
    whole = lazy.load()
    assert digest(whole) == EXPECTED[name]
    for key in [(1,), (slice(1, 6), slice(3, 30)), (..., slice(31, None, 7)), (-1, slice(11, 12))]:
        assert torch.equal(lazy[key], whole[key])


@pytest.mark.parametrize("name", ["gptq-4", "mlx-4", "nf4-nested", "mxfp4-experts"])
def test_convert_writes_floats_and_a_config_that_says_so(name, tmp_path):
    tensorkeep.convert(FIXTURES / name, tmp_path / "out", dequantize=True)
    assert digest(load_file(tmp_path / "out/model.safetensors")[NAME]) == EXPECTED[name]
    assert json.loads((tmp_path / "out/config.json").read_text()) == {"dtype": "bfloat16"}
    assert run_cli("diff", FIXTURES / name, tmp_path / "out", "--dequantize").returncode == 0


def test_f32_is_exact_and_a_cast_alone_leaves_the_scales(tmp_path):
    folder = FIXTURES / "gptq_v2-8"
    tensorkeep.convert(folder, tmp_path / "wide", dequantize=True, dtype="float32")
    stored = load_file(folder / "model.safetensors")
    steps = floats_of(tmp_path / "wide").load() / stored["layer.scales"].T.repeat_interleave(32, 1)
    assert torch.equal(steps, steps.round())
    tensorkeep.convert(folder, tmp_path / "cast", dtype="bfloat16")
    assert_same(load_file(tmp_path / "cast/model.safetensors"), stored)


def test_inspect_shows_the_scheme_the_shape_and_the_bits():
    text = run_cli("inspect", FIXTURES / "awq").stdout
    assert "layer.weight  AWQ 4-bit, 4.62 bits  [64, 128]" in text
    assert "parameters  8,192" in text
    assert "layer.qzeros" in run_cli("inspect", FIXTURES / "awq", "--all").stdout
    (weight,) = json.loads(run_cli("inspect", FIXTURES / "awq", "--json").stdout)["quantized"]
    assert (weight["shape"], weight["bits"]) == ([64, 128], 4.625)
    assert tensorkeep.open(FIXTURES / "awq").quantized[NAME][:3] == ("AWQ 4-bit", (64, 128), 4.625)


@pytest.mark.parametrize("dimension", [0, -1])
@pytest.mark.parametrize("name", sorted(set(EXPECTED) - UNSPLITTABLE))
def test_each_share_is_a_packed_weight_and_a_split_joins_again(name, dimension, tmp_path):
    folder, whole = FIXTURES / name, floats_of(FIXTURES / name).load()
    (tmp_path / "plan.json").write_text(json.dumps({NAME: dimension}))
    done = run_cli("split", folder, tmp_path / "ranks", "--tp", 2, "--plan", tmp_path / "plan.json")
    assert done.returncode == 0, done.stderr
    for rank, expected in enumerate(whole.chunk(2, dimension)):
        file = tmp_path / f"ranks/rank-{rank:05}.safetensors"
        assert torch.equal(floats_of(file).load(), expected)
        assert_same(load_rank(folder, {NAME: dimension}, rank, 2), load_file(file))
    assert_same(
        tensorkeep.open(tmp_path / "ranks", "pt").load(), load_file(folder / "model.safetensors")
    )


@pytest.mark.parametrize("name", ["gptq-3", "gptq-act-order", "nf4-nested", "packed-4-zeros"])
def test_sections_are_cut_one_by_one(name, tmp_path):
    folder, whole = FIXTURES / name, floats_of(FIXTURES / name).load()
    dimension = 0 if name.startswith("nf4") else 1
    shutil.copy(folder / "config.json", tmp_path)
    share = load_rank(folder, {NAME: {"dim": dimension, "sections": 2}}, 1, 2, dtype="float32")
    save_file(share, tmp_path / "model.safetensors")
    assert torch.equal(
        floats_of(tmp_path).load(), torch.cat(whole.chunk(4, dimension)[1::2], dimension)
    )


@pytest.mark.parametrize(
    ("name", "dimension", "ranks"),
    [("gptq-4", 1, 8), ("gptq-3", 0, 4), ("awq", 0, 16), ("nf4", 1, 4), ("fp8-ragged", 0, 2)],
)
def test_a_split_inside_a_group_is_refused(name, dimension, ranks):
    with pytest.raises(SafetensorError, match=r"layer\.weight.*inside a group of \d+"):
        load_rank(FIXTURES / name, {NAME: dimension}, 0, ranks)


def test_gpt2s_weights_come_back_with_their_inputs_first(tmp_path):
    folder = copy_of("gptq-4", tmp_path)
    edit_json(folder / "config.json", lambda config: config.update(model_type="gpt2"))
    tensorkeep.convert(folder, folder, rename={"layer": "h.0.attn.c_proj"}, force=True)
    lazy = tensorkeep.open(folder, "pt", dequantize=True)["h.0.attn.c_proj.weight"]
    assert digest(lazy.load().T) == EXPECTED["gptq-4"]


def test_autogptqs_own_file_of_settings_is_read(tmp_path):
    folder = copy_of("gptq-4", tmp_path)
    (folder / "config.json").write_text("{}")
    (folder / "quantize_config.json").write_text('{"bits": 4, "group_size": 32, "desc_act": false}')
    assert digest(floats_of(folder).load()) == EXPECTED["gptq-4"]
    assert (
        "quantize_config.json"
        in tensorkeep.convert(folder, tmp_path / "out", dequantize=True).skipped
    )


def refusal(folder, tmp_path):
    """The stored tensors stay readable, `inspect` warns, and nothing is written."""
    assert tensorkeep.open(folder, "pt").load()
    done = run_cli("convert", folder, tmp_path / "out", "--dequantize")
    assert (done.returncode, (tmp_path / "out").exists()) == (1, False)
    assert run_cli("inspect", folder).stderr == done.stderr.replace("error", "warning", 1)
    return done.stderr


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gptq-4", {"quant_method": "hqq"}, "'hqq', is not supported. These are: fp8"),
        ("gptq-4", {"checkpoint_format": "marlin"}, "'marlin'"),
        ("gptq-4", {"bits": 8}, "packed codes have the shape"),
        ("gptq-4", {"bits": 0}, "only 2, 3, 4 and 8"),
        ("awq", {"version": "gemv"}, "'gemv'"),
        ("awq", {"group_size": 64}, "scales have the shape"),
        ("awq", {"group_size": 0}, "no valid group size"),
        ("fp8-transformers", {"weight_block_size": None}, "weight_block_size"),
        ("fp8-transformers", {"weight_block_size": [128, 128]}, "scales have the shape"),
        ("packed-4", {"transform_config": {"config_groups": {}}}, "transforms are not supported"),
        ("int8", {"quant_method": "fp8"}, "layout that is not known"),
    ],
)
def test_a_layout_is_never_guessed(name, settings, message, tmp_path):
    assert message in refusal(copy_of(name, tmp_path, **settings), tmp_path)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("gptq-4", "scales"),
        ("gptq-act-order", "g_idx"),
        ("awq", "qzeros"),
        ("fp8-transformers", "weight_scale_inv"),
        ("packed-4-zeros", "weight_zero_point"),
        ("nf4-nested", "weight.nested_absmax"),
        ("bitsandbytes-8", "SCB"),
        ("mlx-4", "biases"),
        ("nvfp4", "weight_global_scale"),
        ("modelopt-nvfp4", "weight_scale_2"),
        ("comfyui-nvfp4", "weight_scale"),
        ("mxfp4-experts", "weight_scales"),
    ],
)
def test_a_missing_scale_is_named(name, part, tmp_path):
    folder = copy_of(name, tmp_path)
    with pytest.raises(SafetensorError, match="keep its codes and leave out"):
        tensorkeep.convert(folder, tmp_path / "out", exclude=f"layer.{part}")
    change_weights(folder, lambda weights: weights.pop(f"layer.{part}"))
    assert f"'layer.{part}' that it needs is missing" in refusal(folder, tmp_path)


def test_only_schemes_that_describe_themselves_do_without_a_config(tmp_path):
    for name in ("nf4-nested", "gptq-4"):
        shutil.copy(FIXTURES / name / "model.safetensors", tmp_path / f"{name}.safetensors")
    assert digest(floats_of(tmp_path / "nf4-nested.safetensors").load()) == EXPECTED["nf4-nested"]
    assert "no config.json beside it" in refusal(tmp_path / "gptq-4.safetensors", tmp_path)


def test_a_group_index_out_of_range_is_an_error(tmp_path):
    folder = copy_of("gptq-act-order", tmp_path)
    stored = load_file(folder / "model.safetensors")
    stored["layer.g_idx"][5] = 4
    save_file(stored, folder / "model.safetensors")
    with pytest.raises(SafetensorError, match="names group 4, and there are 4"):
        floats_of(folder).load()


def test_awqs_scales_of_activations_are_not_dropped(tmp_path):
    folder = copy_of("awq", tmp_path)
    change_weights(folder, lambda weights: weights.update({"mlp.act.scales": torch.ones(4)}))
    assert "'mlp.act.scales': it is an AWQ scale of activations" in refusal(folder, tmp_path)


def test_an_fp8_weight_whose_scale_is_in_another_shard_is_no_plain_weight(tmp_path):
    folder = copy_of("fp8-tensor", tmp_path)
    (folder / "config.json").unlink()
    change_weights(folder, lambda weights: weights.update({"next.weight": weights[NAME].clone()}))
    assert "'next.weight': it has no scale" in refusal(folder, tmp_path)


def test_reordered_columns_need_their_group_indices(tmp_path):
    gptq = copy_of("gptq-act-order", tmp_path / "gptq", dynamic={"-:lm_head": {}})
    change_weights(gptq, lambda weights: weights.pop("layer.g_idx"))
    assert "'layer.g_idx' that it needs" in refusal(gptq, tmp_path)

    def reorder(config):
        for group in config["quantization_config"]["config_groups"].values():
            group["weights"]["actorder"] = "group"

    packed = copy_of("packed-4", tmp_path)
    edit_json(packed / "config.json", reorder)
    assert "'layer.weight_g_idx' that it needs" in refusal(packed, tmp_path)


def test_older_and_other_settings_do_not_outlive_the_codes(tmp_path):
    folder = copy_of("packed-4", tmp_path)
    config = folder / "config.json"
    config.write_text(config.read_text().replace("quantization_config", "compression_config"))
    (folder / "hf_quant_config.json").write_text("{}")
    tensorkeep.convert(folder, tmp_path / "out", dequantize=True)
    assert digest(load_file(tmp_path / "out/model.safetensors")[NAME]) == EXPECTED["packed-4"]
    assert json.loads((tmp_path / "out/config.json").read_text()) == {"dtype": "bfloat16"}
    assert not (tmp_path / "out/hf_quant_config.json").exists()


def test_an_unknown_scheme_stops_only_the_plans_that_would_cut_it(tmp_path):
    folder = copy_of("gptq-4", tmp_path, quant_method="hqq")
    change_weights(folder, lambda weights: weights.update({"embed.weight": torch.ones(4, 2)}))
    assert load_rank(folder, {"embed.weight": 0}, 0, 2)["embed.weight"].shape == (2, 2)
    for name in ("layer.weight", "layer.qweight", "layer.scales"):
        with pytest.raises(SafetensorError, match="'hqq', is not supported"):
            load_rank(folder, {name: 1}, 0, 2)
