"""GGUF as the `gguf` package writes and decodes it, and the formats before it."""

import json
import struct
import subprocess
import sys

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import tensorkeep
from support import run_cli
from tensorkeep import SafetensorError

DECODED = [each for each in gguf.quants._type_traits if each != Type.BF16]


def write(path, tensors, prepare=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    prepare(writer)
    for name, (array, kind) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(kind, rows=300, columns=512):
    values, size = gguf.GGML_QUANT_SIZES[kind]
    return np.random.default_rng(kind).integers(0, 256, (rows, columns // values * size), np.uint8)


def decoded(blocks, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, kind)


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    same = found.view(np.uint32) == expected.view(np.uint32)
    assert (same | (np.isnan(found) & np.isnan(expected))).all()


@pytest.mark.parametrize("kind", DECODED, ids=lambda kind: kind.name)
def test_every_block_type_decodes_bit_for_bit(kind, tmp_path):
    blocks = random_blocks(kind)
    model = tensorkeep.open(write(tmp_path / "a.gguf", {"w": (blocks, kind)}))
    expected = decoded(blocks, kind)
    assert_same_bits(model["w"].load(), expected)
    assert_same_bits(model["w"][7:90, 250:301], expected[7:90, 250:301])
    assert model.quantized["w"][:3] == (kind.name, (300, 512), blocks.size * 8 / expected.size)


def describe(writer):
    writer.add_custom_alignment(128)
    writer.add_string("text", "naïve\n\x1b")
    writer.add_int64("negative", -5)
    writer.add_float32("real", 0.1)
    writer.add_bool("flag", True)
    writer.add_array("nested", [[1, 2], ["a"]])


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_plain_types_and_metadata_in_both_byte_orders(order, tmp_path):
    arrays = {
        name: np.arange(24).reshape(2, 3, 4).astype(name)
        for name in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")
    }
    path = write(
        tmp_path / "a.gguf",
        {name: (each, None) for name, each in arrays.items()},
        describe,
        endianess=order,
    )
    model = tensorkeep.open(path)
    np.testing.assert_equal(model.load(), arrays)
    assert [each.dtype for each in model.load().values()] == [
        each.dtype for each in arrays.values()
    ]
    assert model.metadata() == {
        "general.architecture": "llama",
        "general.alignment": "128",
        "text": "naïve\n\x1b",
        "negative": "-5",
        "real": "0.1",
        "flag": "true",
        "nested": '[[1,2],["a"]]',
    }
    tensorkeep.convert(path, tmp_path / "b.gguf")
    assert tensorkeep.open(tmp_path / "b.gguf").metadata() == model.metadata()
    np.testing.assert_equal(
        {each.name: each.data for each in gguf.GGUFReader(tmp_path / "b.gguf").tensors}, arrays
    )


def test_big_endian_blocks_are_those_of_the_packages_converter(tmp_path):
    tensors = {
        kind.name: (random_blocks(kind, 4), kind)
        for kind in (Type.Q4_0, Type.Q8_0, Type.Q4_K, Type.Q6_K)
    }
    path = write(tmp_path / "a.gguf", tensors)
    command = [sys.executable, "-m", "gguf.scripts.gguf_convert_endian", path, "big"]
    subprocess.run(command, input=b"YES\n", check=True, capture_output=True)
    assert path.read_bytes()[4:8] == b"\0\0\0\3"
    for name, lazy in tensorkeep.open(path).items():
        assert_same_bits(lazy.load(), decoded(*tensors[name]))


def test_any_part_of_a_split_model_opens_the_whole(tmp_path):
    tensors = {f"w{index}": (np.full(3, index, np.float32), None) for index in range(5)}
    write(tmp_path / "m.gguf", tensors, split_max_tensors=2)
    parts = sorted(tmp_path.iterdir())
    for given in (tmp_path, parts[0], parts[2]):
        model = tensorkeep.open(given)
        assert (list(model), model.files) == (list(tensors), [each.as_posix() for each in parts])
        assert model.metadata() == {"general.architecture": "llama"}
    del model  # under Wine, an open file keeps its name
    parts[1].unlink()
    with pytest.raises(SafetensorError, match=r"m-00002-of-00003\.gguf' is missing"):
        tensorkeep.open(parts[0])
    with pytest.raises(SafetensorError, match="NAME-00001-of-00003"):
        tensorkeep.open(parts[0].rename(tmp_path / "renamed.gguf"))


def test_converting_gives_f32_unless_told_otherwise(tmp_path, path):
    values = np.linspace(-1, 1, 64, dtype=np.float32).reshape(2, 32)
    tensors = {"q": (gguf.quantize(values, Type.Q8_0), Type.Q8_0), "h": (values.astype("f2"), None)}
    source = write(tmp_path / "a.gguf", tensors)
    assert [each.dtype for each in tensorkeep.convert(source, path).tensors] == ["F32", "F16"]
    report = tensorkeep.convert(source, path, dtype="bfloat16", force=True)
    assert [each.dtype for each in report.tensors] == ["BF16", "BF16"]


def test_a_file_cut_anywhere_is_an_error(tmp_path):
    path = write(tmp_path / "a.gguf", {"w": (random_blocks(Type.Q4_K, 4), Type.Q4_K)}, describe)
    whole = path.read_bytes()
    for size in range(4, len(whole) - 128, 7):
        path.write_bytes(whole[:size])
        with pytest.raises(SafetensorError, match=r"a\.gguf.*cut off"):
            tensorkeep.open(path)


def test_a_type_that_cannot_be_decoded_is_named(tmp_path):
    path = write(tmp_path / "a.gguf", {"w": (random_blocks(Type.Q8_K, 1), Type.Q8_K)})
    with pytest.raises(SafetensorError, match=r"'w'.*Q8_K"):
        tensorkeep.open(path)
    assert "Q8_K" in run_cli("inspect", path).stdout


def older_file(magic, numbers, tensors, token=b"\2\0\0\0hi", alignment=1):
    data = magic + struct.pack(f"<{len(numbers)}I", *numbers) + token * 3
    for name, kind, shape, payload in tensors:
        data += struct.pack(f"<{3 + len(shape)}I", len(shape), len(name), kind, *shape[::-1]) + name
        data += bytes(-len(data) % alignment) + payload
    return data


LLAMA = [3, 64, 256, 4, 1, 16, 2]
SCORED = b"\2\0\0\0hi" + struct.pack("<f", -1.5)
PLAIN = (b"norm", 0, (2, 3), np.arange(6, dtype="f4").tobytes())


@pytest.mark.parametrize(
    ("program", "magic", "numbers", "options"),
    [
        ("llama", b"lmgg", LLAMA, {}),
        ("llama", b"fmgg", [1, *LLAMA], {"token": SCORED}),
        ("llama", b"tjgg", [1, *LLAMA], {"token": SCORED, "alignment": 32}),
        ("gpt2", b"lmgg", [3, 1024, 64, 4, 1, 2001, 3], {}),
        ("gptj", b"lmgg", [3, 1024, 64, 4, 1, 16, 2001, 3], {}),
        ("gptneox", b"lmgg", [3, 1024, 64, 4, 1, 16, 1, 2001], {}),
    ],
)
def test_the_older_files_of_each_program(program, magic, numbers, options, path):
    path.write_bytes(older_file(magic, numbers, [PLAIN], **options))
    model = tensorkeep.open(path)
    assert model["norm"].load().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert model.metadata()["general.architecture"] == program
    assert json.loads(model.metadata()["tokenizer.ggml.tokens"]) == ["hi"] * 3


@pytest.mark.parametrize(
    ("version", "kind", "old_size"),
    [
        (1, Type.Q4_0, 20),
        (1, Type.Q5_0, 22),
        (2, Type.Q4_1, 24),
        (2, Type.Q8_0, 36),
        (2, Type.Q5_1, None),
        (3, Type.Q4_0, None),
    ],
)
def test_earlier_block_layouts_are_refused_by_name(version, kind, old_size, path):
    blocks = random_blocks(kind, 2, 32)
    tensors = [(b"w", kind, (2, 32), bytes(2 * old_size) if old_size else blocks.tobytes()), PLAIN]
    path.write_bytes(older_file(b"tjgg", [version, *LLAMA], tensors, SCORED, 32))
    if old_size is None:
        assert_same_bits(tensorkeep.open(path)["w"].load(), decoded(blocks, kind))
        return
    with pytest.raises(SafetensorError, match=f"'w'.*{kind.name}.*before GGJT v{version + 1}"):
        tensorkeep.open(path)
    assert list(tensorkeep.open(path, skip_unsupported=True)) == ["norm"]
