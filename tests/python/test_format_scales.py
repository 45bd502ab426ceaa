"""Scales of TFLite, Core ML, ExecuTorch and GGUF weights follow cuts, and survive casts."""

import json

import gguf
import numpy as np
import pytest
import torch

import tensorkeep
from graph_support import (
    codes,
    dtypes_after_casts,
    mil_operation,
    scales,
    share_of,
    tflite_blocks,
    write_executorch,
    write_mil,
    write_tflite,
)
from support import FORMAT_FIXTURES, run_cli
from tensorkeep import SafetensorError
from tensorkeep.torch import load_rank, save_file

INT8 = FORMAT_FIXTURES / "tflite/int8.tflite"


def spread(numbers, shape, axis=None):
    """Give each value of `shape` its number. They lie along `axis`, or from the first on."""
    if numbers.size == 1:
        return numbers.astype("f4").reshape(())
    numbers = numbers.reshape((1,) * (axis or 0) + numbers.shape).astype("f4")
    numbers = numbers.reshape(numbers.shape + (1,) * (len(shape) - numbers.ndim))
    for dimension, size in enumerate(shape):
        assert size % numbers.shape[dimension] == 0
        numbers = numbers.repeat(size // numbers.shape[dimension], dimension)
    return numbers


def linear(stored, scale, zero=None, bias=None, axis=None):
    def decode(share):
        def numbers(name):
            return spread(share[name], share[stored].shape, axis) if name else np.float32(0)

        return (share[stored].astype("f4") - numbers(zero)) * numbers(scale) + numbers(bias)

    return decode


def tables(name, vector_axis=0):
    def decode(share):
        indices, lut = share[f"{name}.indices"], share[f"{name}.lut"]
        rows, columns = np.indices(indices.shape)
        height, width = np.array(indices.shape) // lut.shape[:2]
        vectors = np.moveaxis(lut[rows // height, columns // width, indices], -1, vector_axis + 1)
        return vectors.reshape((-1, indices.shape[1]) if vector_axis == 0 else (len(indices), -1))

    return decode


def tflite(name, axis=None):
    return linear(name, f"{name}.scale", f"{name}.zero_point", axis=axis)


def network(name, axis=None):
    return linear(name, f"{name}.scale", bias=f"{name}.bias", axis=axis)


def affine(name):
    return linear(f"{name}.quantized_data", f"{name}.scale", f"{name}.zero_point", axis=1)


# The weight, how its format decodes it, and for each dimension a number of ranks.
WEIGHTS = {
    "tflite/int8.tflite": [
        ("MatMul", tflite("MatMul"), (2, 4)),
        ("add/y", tflite("add/y"), (4,)),
    ],
    "tflite/quantized.tflite": [
        ("uint8", tflite("uint8"), (2, 3)),
        ("axis", tflite("axis", 1), (3, 3, 3)),
        ("int4", tflite("int4"), (3, 5)),
        ("blocks", linear("blocks", "scales"), (3, 2)),
        ("experts", linear("experts", "experts_scales", "experts_zeros"), (2, 3, 2)),
        ("one_zero", linear("one_zero", "one_zero_scales", "one_zero_zeros"), (2, 3, 4)),
    ],
    "coreml/linear_3.mlmodel": [
        ("conv.weights", network("conv.weights"), (2, 3, 1, 5)),
        ("deconv.weights", network("deconv.weights", 1), (3, 2)),
        ("conv.bias", network("conv.bias"), (2,)),
    ],
    "coreml/table_5.mlmodel": [
        ("dense.weights", lambda all: all["dense.weights.table"][all["dense.weights"]], (2, 3)),
    ],
    "coreml/before_ios_18.mlpackage": [
        ("affine", affine("affine"), (3, 5, 2)),
        ("one_zero", affine("one_zero"), (3, 5, 2)),
    ],
    "coreml/from_ios_18.mlpackage": [
        ("int4_", linear("int4_.data", "int4_.scale", "int4_.offset"), (3, 3)),
        ("small", linear("small.data", "small.scale"), (3, 3)),
        ("table3", tables("table3"), (3, 2)),
        ("rows", tables("rows", 0), (2, 3)),
        ("columns", tables("columns", 1), (2, 3)),
    ],
}


def assert_shares_decode(file, name, decode, dimension, world_size):
    whole = tensorkeep.open(file, dequantize=True)[name].load()
    for rank, expected in enumerate(np.split(whole, world_size, dimension)):
        decoded = decode(share_of(file, {name: dimension}, rank, world_size))
        np.testing.assert_array_equal(decoded.astype(whole.dtype), expected, strict=True)


@pytest.mark.parametrize(
    ("file", "name", "decode", "dimension", "world_size"),
    [
        pytest.param(file, name, decode, dimension, size, id=f"{file}-{name}-{dimension}")
        for file, weights in WEIGHTS.items()
        for name, decode, sizes in weights
        for dimension, size in enumerate(sizes)
    ],
)
def test_a_share_decodes_to_its_slice_of_the_whole(file, name, decode, dimension, world_size):
    assert_shares_decode(FORMAT_FIXTURES / file, name, decode, dimension, world_size)


def test_scales_follow_sections_and_uneven_chunks():
    whole = tensorkeep.open(INT8, dequantize=True)["MatMul"].load()
    share = share_of(INT8, {"MatMul": {"dim": 0, "sections": 2}}, 1)
    np.testing.assert_array_equal(tflite("MatMul")(share), whole[[2, 3, 6, 7]])
    share = share_of(INT8, {"MatMul": {"dim": 0, "split": "chunk"}}, 2, 3)
    np.testing.assert_array_equal(tflite("MatMul")(share), whole[6:])


@pytest.fixture
def packed_table(tmp_path):
    arguments = {"indices": codes(24), "lut": scales(8), "shape": np.array([4, 16], "u4")}
    return write_mil(tmp_path, {}, mil_operation("constexpr_lut_to_dense", "w", **arguments))


@pytest.mark.parametrize("dimension", [0, 1])
def test_packed_indices_are_cut_between_bytes_and_get_their_new_shape(dimension, packed_table):
    def decode(share):
        bits = np.unpackbits(share["w.indices"], bitorder="little").reshape(-1, 3)
        return share["w.lut"][bits @ [1, 2, 4]].reshape(share["w.shape"])

    assert_shares_decode(packed_table, "w", decode, dimension, 2)


@pytest.mark.parametrize("dimension", [0, 1])
def test_flat_scales_are_cut_as_their_grid(dimension, tmp_path):
    def decode(share):
        grid = share["s"].reshape(len(share["w"]), -1)
        return share["w"] * grid.repeat(2, 1)

    arrays = {"s": scales(16), "w": codes(4, 8, dtype="i1")}
    file = write_tflite(tmp_path, arrays, {"w": tflite_blocks(0, 2)})
    assert_shares_decode(file, "w", decode, dimension, 2)


def test_the_files_of_a_split_have_their_scales_and_join_again(packed_table, tmp_path):
    for file, plan in [(INT8, {"MatMul": 0}), (packed_table, {"w": 1})]:
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        folder = tmp_path / file.suffix[1:]
        done = run_cli("split", file, folder, "--tp", 2, "--plan", tmp_path / "plan.json")
        assert done.returncode == 0, done.stderr
        written = tensorkeep.open(folder / "rank-00001.safetensors").load()
        np.testing.assert_equal(written, share_of(file, plan, 1))
        assert tensorkeep.open(folder).hash() == tensorkeep.open(file).hash()


@pytest.mark.parametrize(
    ("file", "plan", "message"),
    [
        ("tflite/quantized.tflite", {"blocks": 1}, "blocks.*inside a group of 32"),
        ("coreml/from_ios_18.mlpackage", {"rows": 0}, "rows.*inside a group of 6"),
        ("coreml/from_ios_18.mlpackage", {"sparse": {"dim": 0, "split": "chunk"}}, "is sparse"),
        (
            "coreml/before_ios_18.mlpackage",
            {"table": {"dim": 0, "split": "chunk"}},
            "inside a byte",
        ),
        ("coreml/chained.mlpackage", {"weight.indices": 0}, "weight.*not stored with it"),
    ],
)
def test_a_cut_that_the_layout_does_not_allow_is_refused(file, plan, message):
    with pytest.raises(SafetensorError, match=message):
        share_of(FORMAT_FIXTURES / file, plan, 0, 4)


def test_shuffled_codes_are_not_cut_and_the_others_are(tmp_path):
    arrays = {"plain": codes(4, 2, dtype="i1"), "shuffled": codes(4, 2, dtype="i1")}
    connected = {1: np.array([0, 1], "i4"), 3: (8,), 4: {1: (1,)}}
    file = write_tflite(tmp_path, arrays, {name: {2: scales(4)} for name in arrays}, [connected])
    assert share_of(file, {"plain": 0}, 1)["plain.scale"].shape == (2,)
    with pytest.raises(SafetensorError, match=r"shuffled.*cannot be cut"):
        share_of(file, {"shuffled": 0}, 1)


def test_a_plan_may_also_name_the_parts_as_they_are_stored():
    by_parts = {"MatMul": 0, "MatMul.scale": 0, "MatMul.zero_point": 0}
    np.testing.assert_equal(share_of(INT8, by_parts, 1), share_of(INT8, {"MatMul": 0}, 1))
    by_parts = {"MatMul.*": "replicate", "MatMul": 1}
    np.testing.assert_equal(share_of(INT8, by_parts, 1), share_of(INT8, {"MatMul": 1}, 1))
    file = FORMAT_FIXTURES / "coreml/from_ios_18.mlpackage"
    np.testing.assert_equal(
        share_of(file, {"int8_.*": 0}, 1, 3), share_of(file, {"int8_": 0}, 1, 3)
    )


@pytest.mark.parametrize(
    "plan",
    [
        {"MatMul.scale": 0},
        {"MatMul": 0, "MatMul.scale": "replicate"},
        {"MatMul": 1, "MatMul.scale": 0},
    ],
)
def test_a_rule_cannot_part_a_scale_from_its_weight(plan):
    with pytest.raises(SafetensorError, match=r"MatMul\.scale.*follows its weight"):
        share_of(INT8, plan, 0)


@pytest.fixture
def twins(tmp_path):
    """Two weights with one tensor of scales."""
    arrays = {"s": scales(4, 2), "w.0": codes(4, 8, dtype="i1"), "w.1": codes(4, 8, dtype="i1")}
    return write_tflite(tmp_path, arrays, dict.fromkeys(["w.0", "w.1"], tflite_blocks(0, 4)))


def test_a_shared_scale_is_cut_once_for_both_weights(twins):
    whole, share = tensorkeep.open(twins, dequantize=True).load(), share_of(twins, {"w.*": 1}, 1)
    for name in ("w.0", "w.1"):
        np.testing.assert_array_equal(linear(name, "s")(share), whole[name][:, 4:])


@pytest.mark.parametrize("plan", [{"w.0": 0}, {"w.1": 0}, {"w.0": 0, "w.1": 1}])
def test_weights_that_share_a_scale_must_be_cut_alike(plan, twins):
    with pytest.raises(SafetensorError, match=r"tensor .s.: it is a part of both .w.*w"):
        share_of(twins, plan, 0)


@pytest.mark.parametrize("number", [0, 1])
def test_a_shared_scale_is_wherever_one_of_its_weights_is(number, twins):
    expected = {"s", f"w.{number}"}
    assert set(share_of(twins, {"w.{}": "experts"}, number)) == expected
    assert set(share_of(twins, {"w.{}": "layers"}, 0, 1, stage=number, stages=2)) == expected


def test_a_cast_leaves_tflite_scales_that_are_in_no_weight(tmp_path):
    arrays = {
        **{"a": scales(3), "b": scales(2), "bias": scales(2), "activations": None},
        **{name: codes(2, 4, dtype="i1") for name in ("misfit", "blocks")},
    }
    quantizations = {
        "misfit": {2: scales(3)},
        "blocks": tflite_blocks(0, 2),
        "activations": tflite_blocks(1, 2),
    }
    file = write_tflite(tmp_path, arrays, quantizations)
    floats = dict.fromkeys(["a", "b", "misfit.scale"], "float32") | {"bias": "float16"}
    assert dtypes_after_casts(file, tmp_path) == floats | {"misfit": "int8", "blocks": "int8"}
    with pytest.raises(SafetensorError, match="cannot be dequantized"):
        share_of(file, {"blocks": 0}, 0)


def test_a_cast_leaves_core_ml_scales_that_are_in_no_weight(tmp_path):
    file = write_mil(
        tmp_path,
        {"a": scales(), "b": scales(2, 1), "bias": scales(2)},
        mil_operation("quantize", "q", input="bias", scale="a"),
        mil_operation("constexpr_blockwise_shift_scale", "v", data=codes(2, 4), scale="b"),
        mil_operation("constexpr_lut_to_sparse", "w", lut=scales(4)),
    )
    floats = dict.fromkeys(["a", "b", "w.lut"], "float32") | {"bias": "float16"}
    assert dtypes_after_casts(file, tmp_path) == floats | {"v.data": "uint8"}


@pytest.fixture(params=["executorch", "coreml"])
def unknown_layout(request, tmp_path):
    """Codes `w`, with a scale `s` for each row that only an operator applies."""
    arrays = {"w": codes(4, 6, dtype="i1"), "s": scales(4), "a": scales(1), "bias": scales(4)}
    if request.param == "coreml":
        weight = mil_operation("dequantize", "y", input="w", scale="s")
        return write_mil(tmp_path, arrays, weight, mil_operation("quantize", "z", scale="a"))
    calls = {
        "quantized_decomposed::quantize_per_tensor": ["bias", "a"],
        "quantized_decomposed::mixed_linear": ["x", "w", "s"],
        "aten::add": ["x", "bias"],
    }
    return write_executorch(tmp_path, arrays | {"x": None}, calls)


def test_a_cast_leaves_the_scales_that_operators_take(unknown_layout, tmp_path):
    expected = {"w": "int8", "s": "float32", "a": "float32", "bias": "float16"}
    assert dtypes_after_casts(unknown_layout, tmp_path) == expected


def test_codes_of_an_unknown_layout_are_cut_only_with_a_rule_for_their_scales(unknown_layout):
    for plan in ({"w": 0}, {"w": 0, "*": "replicate"}):
        with pytest.raises(SafetensorError, match=r"quantized with .s.*Add a rule"):
            share_of(unknown_layout, plan, 0)
    assert share_of(unknown_layout, {"w": 0, "s": 0}, 0)["s"].shape == (2,)
    assert share_of(unknown_layout, {"w": 0, "s": "replicate"}, 0)["s"].shape == (4,)
    assert share_of(unknown_layout, {"w": 1}, 0)["w"].shape == (4, 3)


@pytest.mark.parametrize("dimension", [0, 1])
def test_ggufs_blocks_are_cut_anywhere_as_they_are_decoded(dimension, tmp_path):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(scales(4, 32), kind)
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "example")
    writer.add_tensor("w", blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    expected = np.split(gguf.dequantize(blocks, kind), 2, dimension)[1]
    share = share_of(tmp_path / "model.gguf", {"w": dimension}, 1, dtype="float16")
    np.testing.assert_array_equal(share["w"], expected.astype("f2"), strict=True)


@pytest.mark.parametrize(
    ("codes", "scale", "dtype"),
    [
        ("w_quantized", "w_scale", torch.int8),
        ("l.w", "l.w_scale", torch.int8),
        ("l.weight", "l.weight_scales", torch.float8_e4m3fn),
        ("l.weight", "l.weight_quantizer.scale", torch.float8_e4m3fn),
    ],
)
def test_what_a_cast_takes_for_a_scale_is_not_forgotten_by_a_cut(codes, scale, dtype, path):
    tensors = {codes: torch.ones(4, 6).to(dtype), scale: torch.arange(4.0).reshape(4, 1)}
    save_file(tensors, path)
    with pytest.raises(SafetensorError, match="layout that is not known"):
        load_rank(path, {codes: 0}, 1, 2)
    assert load_rank(path, {codes: 0, scale: 0}, 1, 2)[scale].tolist() == [[2], [3]]
    assert load_rank(path, {codes: 1}, 1, 2)[scale].shape == (4, 1)
