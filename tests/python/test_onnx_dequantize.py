"""ONNX's quantized weights as floats. tests/fixtures/make_onnx_quantized.py wrote the models."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import tensorkeep
from graph_support import codes, onnx_node, scales, write_onnx
from support import FORMAT_FIXTURES, run_cli
from tensorkeep import SafetensorError
from wire_support import field

FOLDER = FORMAT_FIXTURES / "onnx_quantized"
EXACT = sorted(each.name.split(".")[0] for each in FOLDER.glob("*.exact.safetensors"))
# ONNX Runtime gives these as products with an identity matrix, in another order of operations.
TOLERANCES = {"by_hand": 1e-5}


def floats_of(file):
    return tensorkeep.open(file, dequantize=True).load()


@pytest.mark.parametrize("name", EXACT)
def test_the_floats_are_those_of_onnx_runtime_under_their_old_names(name, path):
    tensorkeep.convert(FOLDER / f"{name}.onnx", path, dequantize=True)
    found, expected = load_file(path), load_file(FOLDER / f"{name}.exact.safetensors")
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        tolerance = TOLERANCES.get(name, 0)
        np.testing.assert_allclose(
            found[key], values, tolerance, tolerance, strict=True, err_msg=key
        )


@pytest.mark.parametrize("name", ["dynamic", "dynamic_channels", "constants", "embed_norm"])
def test_a_quantized_model_comes_back_within_a_step_of_its_floats(name, path):
    report = tensorkeep.convert(FOLDER / f"{name}.onnx", path, dequantize=True)
    assert not report.left_alone
    found = load_file(path)
    expected = load_file(FOLDER / f"{name}.float.safetensors")
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, atol=1.3 / 254 + 1e-6, strict=True)


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.onnx")), ids=lambda file: file.stem)
def test_a_slice_is_that_part_of_the_whole(file):
    for lazy in tensorkeep.open(file, dequantize=True).values():
        key = tuple(slice(size // 3, None) for size in lazy.shape)
        np.testing.assert_array_equal(lazy[key], lazy.load()[key], strict=True)


def test_options_name_the_floats_and_the_scales_of_activations_are_reported(path):
    file = FOLDER / "operators.onnx"
    report = tensorkeep.convert(file, path, dequantize=True, include=["fc.*"], dtype="float16")
    expected = load_file(FOLDER / "operators.exact.safetensors")
    np.testing.assert_equal(
        load_file(path), {name: expected[name].astype("f2") for name in ("fc.weight", "fc.bias")}
    )
    assert "activations" in report.skipped["x_scale"]
    assert "activations" in report.skipped["x_zero_point"]
    assert run_cli("diff", file, FOLDER / "qdq.onnx", "--dequantize").returncode == 0


def test_a_scale_is_found_through_the_graph_whatever_its_name(tmp_path):
    arrays = {"w": codes(4, 4), "7": scales(4), "8": codes(4)}
    nodes = [
        onnx_node("DynamicQuantizeLinear", ["x"], ["q", "qs", "qz"]),
        onnx_node("MatMulInteger", ["q", "w", "qz", "8"], "sums"),
        onnx_node("Cast", ["sums"], "cast"),
        onnx_node("Mul", ["qs", "7"], "both"),
        onnx_node("Mul", ["cast", "both"]),
    ]
    expected = (arrays["w"].astype("f4") - arrays["8"]) * arrays["7"]
    np.testing.assert_equal(floats_of(write_onnx(tmp_path, arrays, *nodes)), {"w": expected})


@pytest.mark.parametrize(
    ("name", "output"), [("g_MatMul_quant", "y"), ("", "y_MatMul_output_quantized")]
)
def test_a_gemm_that_may_have_been_transposed_without_a_mark_gets_a_warning(
    name, output, tmp_path, path
):
    arrays = {"fc.weight_quantized": codes(4, 3), "fc.weight_scale": scales()}
    inputs = field(1, "x"), field(1, "fc.weight_quantized")
    product = field(1, *inputs, field(2, output), field(3, name), field(4, "MatMulInteger"))
    file = write_onnx(tmp_path, arrays, product)
    assert [each.name for each in tensorkeep.convert(file, path).left_alone] == [min(arrays)]
    (note,) = tensorkeep.convert(file, path, dequantize=True, force=True).left_alone
    assert "'fc.weight_quantized'" in note.reason
    assert "--layout torch" in note.reason
    np.testing.assert_equal(load_file(path), {"fc.weight": np.multiply(*arrays.values())})
    report = tensorkeep.convert(file, path, dequantize=True, layout="torch", force=True)
    assert note.reason not in [each.reason for each in report.left_alone]


def test_gathered_codes_may_be_the_first_factor_and_codes_that_stay_are_named(tmp_path, path):
    arrays = {"table": codes(4, 4), "w": codes(4, 4), "s": scales(), "t": scales(), "z": codes()}
    arrays["fill_quantized"] = codes()
    nodes = [
        onnx_node("Gather", ["table", "ids"], "rows"),
        onnx_node("MatMulIntegerToFloat", ["rows", "w", "s", "t", "z"]),
        onnx_node("Pad", ["x", "pads", "fill_quantized"]),
    ]
    report = tensorkeep.convert(write_onnx(tmp_path, arrays, *nodes), path, dequantize=True)
    expected = {
        "table": (arrays["table"].astype("f4") - arrays["z"]) * arrays["s"],
        "w": arrays["w"] * arrays["t"],
        "fill_quantized": arrays["fill_quantized"],
    }
    np.testing.assert_equal(load_file(path), expected)
    assert [each.name for each in report.left_alone] == ["fill_quantized"]


def test_other_tensors_stay_and_a_name_that_is_taken_is_left(tmp_path):
    arrays = {"w_quantized": codes(4), "s": scales(), "w": scales(2), "layer_scale": scales(1)}
    arrays |= {"mask": codes(2, 2), "half": scales()}
    nodes = [
        onnx_node("DequantizeLinear", ["w_quantized", "s"]),
        onnx_node("QuantizeLinear", ["x", "half"]),
        onnx_node("Mul", ["layer_scale", "half"]),
        onnx_node("Where", ["mask"]),
    ]
    found = floats_of(write_onnx(tmp_path, arrays, *nodes))
    arrays["w_quantized"] = arrays["w_quantized"] * arrays.pop("s")
    np.testing.assert_equal(found, arrays)


def test_two_branches_may_use_one_name_for_a_weight_and_for_activations(tmp_path):
    def branch(arrays, *nodes):
        whole = write_onnx(tmp_path, arrays, *nodes).read_bytes()
        # Past the model's version, its graph (field 7) becomes an attribute's (field 6).
        return field(5, field(1, "branch"), b"\x32" + whole[3:])

    first = {"w_quantized": codes(4, 4), "w_scale": scales(4)}
    second = {"v_quantized": codes(4, 4), "v_scale": scales(4)}
    then = branch(first, onnx_node("MatMulInteger", ["x", "w_quantized"]))
    otherwise = branch(
        second,
        onnx_node("DynamicQuantizeLinear", ["w"], ["w_quantized", "w_scale", "w_zero_point"]),
        onnx_node("MatMulInteger", ["w_quantized", "v_quantized", "w_zero_point"]),
    )
    found = floats_of(write_onnx(tmp_path, {}, field(1, field(4, "If"), then, otherwise)))
    expected = {"w": np.multiply(*first.values()), "v": np.multiply(*second.values())}
    np.testing.assert_equal(found, expected)


def dequantize(inputs, **attributes):
    return onnx_node("DequantizeLinear", inputs.split(","), **attributes)


N_BITS = {"N": 4, "K": 8, "block_size": 8}


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([dequantize("w,computed")], "scales or their layout"),
        ([dequantize("w,s,computed")], "computes its zero points"),
        ([dequantize("w,s", axis=7)], "does not fit"),
        ([dequantize("w,s"), dequantize("w,s", axis=0)], "scales them differently"),
        ([onnx_node("Transpose", ["w"], "t"), dequantize("t,s")], "scales or their layout"),
        ([onnx_node("Concat", ["x", "w"], "t"), dequantize("t,one")], "scales or their layout"),
        ([onnx_node("QMoE", ["x", "", "w", "s"])], "QMoE"),
        ([onnx_node("MatMulInteger", ["x", "w"])], "MatMulInteger"),
        ([onnx_node("MatMulNBits", ["x", "w", "s"], weight_prepacked=1, **N_BITS)], "device"),
        ([onnx_node("MatMulNBits", ["x", "w", "s"], bits=3, **N_BITS)], "3 bits"),
        ([onnx_node("MatMulNBits", ["x", "w", "s"], bits=8, **N_BITS)], "does not fit"),
    ],
)
def test_codes_that_cannot_be_decoded_are_named_and_can_be_read_as_stored(nodes, message, tmp_path):
    arrays = {"w": codes(4, 4), "s": scales(4), "one": scales()}
    file = write_onnx(tmp_path, arrays, *nodes)
    with pytest.raises(SafetensorError, match=f"'w'.*{message}"):
        floats_of(file)
    np.testing.assert_equal(tensorkeep.open(file).load(), arrays)
