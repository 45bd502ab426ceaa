"""ONNX models. test_formats.py checks the values of those that the onnx package wrote."""

import hashlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from huggingface_hub import hf_hub_download, try_to_load_from_cache

import tensorkeep
from support import FORMAT_FIXTURES, run_cli
from wire_support import field, varint

FIXTURES = FORMAT_FIXTURES / "onnx"
FLOAT, UINT8, INT32, INT64, COMPLEX128, FLOAT4 = 1, 2, 6, 7, 15, 23


def tensor(dtype, shape, *values):
    return b"".join([*(field(1, size) for size in shape), field(2, dtype), field(8, "w"), *values])


def external(size, **keys):
    entries = [field(13, field(1, key), field(2, value)) for key, value in keys.items()]
    return field(5, tensor(UINT8, [size], *entries, field(14, 1)))


@pytest.fixture
def model(tmp_path):
    """Writes a model whose graph has these fields."""

    def write(*graph):
        (tmp_path / "model.onnx").write_bytes(field(1, 10) + field(7, *graph))
        return tmp_path / "model.onnx"

    return write


def error_of(file, *options):
    done = run_cli("convert", file, file.with_name("out.safetensors"), *options)
    assert done.returncode != 0
    return " ".join(done.stderr.split())


def test_text_is_skipped_and_metadata_is_kept():
    opened = tensorkeep.open(FIXTURES / "structure.onnx")
    assert sorted(opened.skipped) == ["text", "words"]
    assert opened.metadata() == {
        "producer_name": "a script",
        "model_version": "3",
        "licence": "none",
    }


def test_floats_of_four_and_six_bits_stay_packed(path):
    assert run_cli("convert", FIXTURES / "packed_floats.onnx", path).returncode == 0
    found = safetensors.deserialize(path.read_bytes())
    assert sorted(each["dtype"] for _, each in found) == sorted(["F4", "F6_E2M3", "F6_E3M2"] * 2)
    for _, each in found:
        bits = int(each["dtype"][1])
        stream = sum(at * 5 % 2**bits << at * bits for at in range(12))
        assert (each["shape"], each["data"]) == ([3, 4], stream.to_bytes(12 * bits // 8, "little"))


def test_a_long_list_of_varints_is_read_packed_or_not(model):
    values = np.random.default_rng(0).integers(-(2**31), 2**31, 100_000).tolist()
    lists = field(5, *map(varint, values[:-3])), *(field(5, each) for each in values[-3:])
    file = model(field(5, tensor(INT32, [len(values)], *lists)))
    assert tensorkeep.open(file)["w"].load().tolist() == values


@pytest.mark.parametrize("size", [1, 55, 56, 64, 1_000_003])
def test_the_checksum_of_external_data_is_checked(size, model, tmp_path):
    data = np.random.default_rng(0).bytes(size)
    (tmp_path / "data").write_bytes(data)
    file = model(external(size, location="data", checksum=hashlib.sha1(data).hexdigest().upper()))
    assert tensorkeep.open(file)["w"].load().tobytes() == data
    (tmp_path / "data").write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    assert "its SHA-1 is" in error_of(file)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (external(4, location="../data"), "not a name inside its folder"),
        (external(4, location="/data"), "not a name inside its folder"),
        (external(4, location="absent"), "is missing"),
        (external(4, location="data", offset="1"), "is cut off"),
        (external(4, location="data", offset="-1"), "the offset of its external data"),
        (external(4, location="data", length="3"), "needs 4"),
        (field(5, tensor(UINT8, [2**40], field(9, "abc"))), "has 3 bytes of values"),
        (field(5, tensor(UINT8, [2**40, 2**40])), "64 bits"),
        (field(5, tensor(UINT8, [0, -1])), "negative dimension"),
        (field(5, tensor(INT32, [1], field(5, b"\x01\x80"))), "list of numbers"),
    ],
)
def test_a_damaged_tensor_is_explained(graph, message, model, tmp_path):
    (tmp_path / "data").write_bytes(b"abcd")
    assert message in error_of(model(graph))


@pytest.mark.parametrize("indices", [(0, 4), (-1, 2), (2, 2)])
def test_sparse_indices_must_rise_inside_the_shape(indices, model):
    values = tensor(UINT8, [2], field(9, "ab"))
    places = tensor(INT64, [2], field(7, *map(varint, indices)))
    file = model(field(15, field(1, values), field(2, places), field(3, 4)))
    assert "its sparse index" in error_of(file)


@pytest.mark.parametrize(
    ("dtype", "message"), [(COMPLEX128, "complex128"), (FLOAT4, "inside a byte"), (99, "type 99")]
)
def test_what_safetensors_cannot_hold_is_refused(dtype, message, model):
    file = model(field(5, tensor(dtype, [1], field(9, "a"))))
    assert message in error_of(file)
    assert list(tensorkeep.open(file, skip_unsupported=True).skipped) == ["w"]


def test_quantized_weights_are_not_passed_off_as_floats(model):
    file = model(field(5, tensor(UINT8, [1], field(9, "a"))), field(1, field(4, "MatMulNBits")))
    assert list(tensorkeep.open(file)) == ["w"]
    assert "MatMulNBits" in error_of(file, "--dequantize")


@pytest.mark.parametrize(
    ("operation", "inputs", "scale"),
    [
        ("DequantizeLinear", ["w_quantized", "s"], "s"),
        ("QLinearConv", ["x", "", "", "w_quantized", "s"], "s"),
        ("MatMulNBits", ["x", "w_quantized", "s"], "s"),
        ("MatMulInteger", ["x", "w_quantized"], "w_scale"),
    ],
)
def test_a_cast_leaves_the_scales_of_weights_alone(operation, inputs, scale, model, path):
    names = (scale, "bias", "relu_scale")
    floats = [field(5, tensor(FLOAT, [], field(9, "abcd"), field(8, n))) for n in names]
    codes = field(5, tensor(UINT8, [1], field(9, "a"), field(8, "w_quantized")))
    node = field(1, *(field(1, name) for name in inputs), field(4, operation))
    assert run_cli("convert", model(codes, *floats, node), path, "--dtype", "bf16").returncode == 0
    found = {name: each["dtype"] for name, each in safetensors.deserialize(path.read_bytes())}
    assert found == {"w_quantized": "U8", scale: "F32", "bias": "BF16", "relu_scale": "F32"}


def test_graphs_cannot_nest_without_end(model):
    graph = b""
    for _ in range(300):
        graph = field(1, field(5, field(6, graph)))
    assert "nested more than 200 deep" in error_of(model(graph))


def test_a_cut_off_model_is_known_by_its_content(tmp_path):
    (tmp_path / "download").write_bytes((FIXTURES / "raw.onnx").read_bytes()[:700])
    message = error_of(tmp_path / "download")
    assert "not valid as onnx" in message
    assert "cut off" in message


def from_the_hub(repository, name):
    cached = try_to_load_from_cache(repository, name)
    try:
        return hf_hub_download(repository, name, local_files_only=isinstance(cached, str))
    except Exception as error:  # offline, the type depends on the Hub client's HTTP library
        pytest.skip(f"cannot get {repository}: {error}")


def test_a_real_export_has_the_weights_of_its_original():
    exported = tensorkeep.open(from_the_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).load()
    original = safetensors.numpy.load_file(
        from_the_hub("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    )
    # The exporter transposes the matrices, and gives them numbers for names.
    matrices = [each.T for name, each in exported.items() if name.startswith("onnx::MatMul")]
    assert len(matrices) == 36
    for name, weight in original.items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            candidates = [exported[name]] if name in exported else matrices
            assert any(np.array_equal(each, weight) for each in candidates), name
