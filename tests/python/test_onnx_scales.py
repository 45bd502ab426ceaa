"""Scales of ONNX weights follow cuts, and survive casts. Decoders are as the schemas say."""

import numpy as np
import pytest

from graph_support import codes, dtypes_after_casts, onnx_node, scales, share_of, write_onnx
from tensorkeep import SafetensorError


def nibbles(packed, count):
    """The first `count` of each row, the low nibble of a byte first."""
    return np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)[:, :count].astype("f4")


def broadcast(shape):
    return lambda w, s, z: (w.astype("f4") - z.reshape(shape)) * s.reshape(shape)


def blocks(size, axis):
    def decode(w, s, z):
        index = np.arange(w.shape[axis]) // size
        return (w.astype("f4") - z.take(index, axis)) * s.take(index, axis)

    return decode


def four_bits(w, s, z):
    s, z = s.reshape(len(w), -1), z.reshape(len(w), -1)
    zeros = nibbles(z, s.shape[1]) if z.dtype == "u1" else z
    return blocks(16, 1)(nibbles(w.reshape(len(w), -1), None), s, zeros)


def case(operation, inputs, shapes, decode, zeros=codes, **attributes):
    arrays = {"w": codes(*shapes[0]), "s": scales(*shapes[1]), "z": zeros(*shapes[-1])}
    node = onnx_node(operation, inputs.split(","), **attributes)
    return pytest.param(arrays, node, decode, id=f"{operation}-{shapes}-{attributes}")


ROWS, COLUMNS = broadcast((-1, 1)), broadcast((1, -1))
SQUARE = [(4, 4), (4,)]
N_BITS = {"N": 4, "K": 64, "bits": 4, "block_size": 16}
CASES = [
    case("DequantizeLinear", "w,s,z", [(4, 4), ()], ROWS),
    case("DequantizeLinear", "w,s,z", SQUARE, COLUMNS),
    case("DequantizeLinear", "w,s,z", SQUARE, ROWS, axis=-2),
    case("DequantizeLinear", "w,s,z", [(8, 4), (4, 4)], blocks(2, 0), axis=0, block_size=2),
    case("DequantizeLinear", "w,s,z", [(4, 8), (4, 1)], blocks(8, 1), block_size=8),
    case("QLinearConv", "x,,,w,s,z", [(4, 4, 1), (4,)], broadcast((-1, 1, 1))),
    case("QLinearMatMul", "x,,,w,s,z", SQUARE, COLUMNS),
    case("QLinearMatMul", "x,,,w,s,z", [(2, 4, 4), (2, 1, 4)], blocks(4, 1)),
    case("QGemm", "x,,,w,s,z", SQUARE, COLUMNS),
    case("QGemm", "x,,,w,s,z", SQUARE, ROWS, transB=1),
    case("QAttention", "x,w,,,s,,,z", SQUARE, COLUMNS),
    case("DynamicQuantizeMatMul", "x,w,s,z", SQUARE, COLUMNS),
    case("MatMulIntegerToFloat", "x,w,,s,,z", SQUARE, COLUMNS),
    case("GatherBlockQuantized", "w,x,s,z", [(4, 32), (4, 2)], blocks(16, 1), block_size=16),
    case("GatherBlockQuantized", "w,x,s,z", [(4, 32), (4, 4), (4, 2)], four_bits, block_size=16),
    case("MatMulNBits", "x,w,s,z", [(4, 4, 8), (4, 4), (4, 2)], four_bits, **N_BITS),
    case("MatMulNBits", "x,w,s,z", [(4, 4, 8), (16,), (8,)], four_bits, **N_BITS),
    case("MatMulNBits", "x,w,s,z", [(4, 4, 8), (4, 4)], four_bits, scales, **N_BITS),
]


@pytest.mark.parametrize("dimension", [0, 1])
@pytest.mark.parametrize(("arrays", "node", "decode"), CASES)
def test_a_share_decodes_to_its_slice_of_the_whole(arrays, node, decode, dimension, tmp_path):
    file = write_onnx(tmp_path, arrays, node)
    for rank, expected in enumerate(np.split(decode(**arrays), 2, dimension)):
        share = share_of(file, {"w": dimension}, rank)
        np.testing.assert_array_equal(decode(**share), expected, strict=True)


@pytest.mark.parametrize("dimension", [0, 1])
def test_bitsandbytes_flat_codes_are_cut_as_their_matrix(dimension, tmp_path):
    arrays = {"w": codes(64), "s": scales(8)}
    node = onnx_node("MatMulBnb4", ["x", "w", "s"], N=4, K=32, block_size=16)
    share = share_of(write_onnx(tmp_path, arrays, node), {"w": dimension}, 1)
    expected = {
        name: np.split(each.reshape(4, -1), 2, dimension)[1] for name, each in arrays.items()
    }
    np.testing.assert_equal(share, {name: each.ravel() for name, each in expected.items()})


def test_scales_are_found_by_onnx_runtimes_names_and_through_copies(tmp_path):
    arrays = {"a_quantized": codes(4, 4), "a_scale": scales(4), "a_zero_point": codes(4)}
    arrays |= {"w": codes(4, 4), "s": scales(4), "z": codes(4), "bias": scales(4)}
    file = write_onnx(
        tmp_path,
        arrays,
        onnx_node("MatMulInteger", ["x", "a_quantized", "", "a_zero_point"]),
        onnx_node("Identity", ["s"], "same"),
        onnx_node("Cast", ["z"], "cast"),
        onnx_node("DequantizeLinear", ["w", "same", "cast"]),
    )
    share = share_of(file, {"a_quantized": 1, "w": 1, "bias": 0}, 1)
    np.testing.assert_equal(share, {name: each[..., 2:] for name, each in arrays.items()})


def test_codes_that_two_operators_read_take_the_scales_of_both(tmp_path):
    arrays = {"w": codes(4, 4), "rows": scales(4), "columns": scales(4)}
    by_rows = onnx_node("DequantizeLinear", ["w", "rows"], axis=0)
    file = write_onnx(tmp_path, arrays, by_rows, onnx_node("DequantizeLinear", ["w", "columns"]))
    expected = arrays | {"w": arrays["w"][2:], "rows": arrays["rows"][2:]}
    np.testing.assert_equal(share_of(file, {"w": 0}, 1), expected)


def test_weights_that_share_one_scale_for_all_values_are_cut_freely(tmp_path):
    arrays = {"v": codes(4, 4), "w": codes(4, 4), "s": scales()}
    file = write_onnx(tmp_path, arrays, *(onnx_node("DequantizeLinear", [n, "s"]) for n in "vw"))
    expected = {"v": arrays["v"][2:], "w": arrays["w"][:, 2:], "s": arrays["s"]}
    np.testing.assert_equal(share_of(file, {"v": 0, "w": 1}, 1), expected)


TWO_BLOCKS = {"w": codes(4, 2, 8), "s": scales(4, 2), "z": codes(4, 1), "g": codes(32, dtype="i4")}
PLAIN = {"w": codes(4, 4), "s": scales(4)}


def n_bits(inputs, **attributes):
    return [onnx_node("MatMulNBits", inputs.split(","), **N_BITS | {"K": 32} | attributes)]


def dequantize(inputs, **attributes):
    return [onnx_node("DequantizeLinear", inputs.split(","), **attributes)]


@pytest.mark.parametrize(
    ("arrays", "nodes", "message"),
    [
        (TWO_BLOCKS, n_bits("x,w,s,z"), "inside a group of 32"),
        (TWO_BLOCKS, n_bits("x,w,s,,g"), "g_idx"),
        (TWO_BLOCKS, n_bits("x,w,s", weight_prepacked=1), "one kind of device"),
        (TWO_BLOCKS, n_bits("x,w,s", block_size=0), "no valid bits or block_size"),
        (TWO_BLOCKS, n_bits("x,w,s", K=2**62), "does not fit"),
        (PLAIN, [onnx_node("MatMulBnb4", ["x", "w", "s"], N=4, K=8, block_size=16)], "across"),
        (PLAIN, dequantize("w,s", axis=7), "does not fit"),
        (PLAIN, dequantize("w,s,computed"), "computes its zero points"),
        (PLAIN, dequantize("w,s") + dequantize("w,s", axis=0), "read in two ways"),
        (PLAIN, dequantize("w,computed"), "DequantizeLinear"),
        (PLAIN, [onnx_node("QMoE", ["x", "", "w", "s"])], "QMoE"),
        (
            {"w_quantized": codes(4, 4), "w_scale": scales(4)},
            [onnx_node("ConvInteger", ["x", "w_quantized"])],
            "along which axis",
        ),
    ],
)
def test_a_cut_that_the_layout_does_not_allow_is_refused(arrays, nodes, message, tmp_path):
    with pytest.raises(SafetensorError, match=message):
        share_of(write_onnx(tmp_path, arrays, *nodes), {next(iter(arrays)): 1}, 0)


def test_a_cast_leaves_the_scales_of_activations_whatever_their_names(tmp_path):
    kept, cast = ["a", "b", "c", "d"], ["weight", "bias", "gain"]
    file = write_onnx(
        tmp_path,
        {name: scales(2) for name in kept + cast},
        onnx_node("QuantizeLinear", ["weight", "a"]),
        onnx_node("Identity", ["b"], "same"),
        onnx_node("DequantizeLinear", ["x", "same"]),
        onnx_node("QLinearConcat", ["c"]),
        onnx_node("QMoE", ["x", "", "", "d", "bias"]),
        onnx_node("LayerNormalization", ["x", "gain"]),
    )
    expected = dict.fromkeys(kept, "float32") | dict.fromkeys(cast, "float16")
    assert dtypes_after_casts(file, tmp_path) == expected
