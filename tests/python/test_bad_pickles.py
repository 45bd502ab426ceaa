"""Damaged and oversized pickles and archives."""

import contextlib
import io
import pickle
import random
import struct
import zipfile

import numpy as np
import pytest
import torch

import tensorkeep
from pickle_support import refusal, tensor_opcodes, text, torch_zip, zip_bytes
from support import run_cli
from tensorkeep import SafetensorError

VECTOR = tensor_opcodes((4,), (1,))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.pt"


@pytest.mark.parametrize(
    ("opcodes", "member", "cause"),
    [
        (b"]q\xf0h\xf0a", "data.pkl", "contains itself"),
        (b"]" * 100_000 + b"a" * 99_999, "data.pkl", "nested more than 200 deep"),
        (b"cm\nC\n)R" * 500 + VECTOR + b"b" * 500, "data.pkl", "nested more than 200 deep"),
        (VECTOR + b"2\x86" * 100, "data.pkl", "names up to this one"),
        (
            b"(}q\xf0(" + text("w") + VECTOR + b"K\0N" * 30_000 + b"u" + b"h\xf0" * 30_000 + b"l",
            "data.pkl",
            "would never end",
        ),
        (tensor_opcodes((5,), (1,)), "data/0", "outside its storage"),
        (tensor_opcodes((2,), (1,), offset=3), "data/0", "outside its storage"),
        (tensor_opcodes((3,), (2**63 - 1,), offset=2), "data.pkl", "64 bits"),
        (tensor_opcodes((2,), (-1,), offset=3), "data.pkl", "no valid strides"),
        (tensor_opcodes((2, 2), (1,)), "data.pkl", "no valid strides"),
        (tensor_opcodes((1 << 20, 1 << 20), (0, 0)), "data.pkl", "--max-bytes"),
        (tensor_opcodes((1,), (1,), key="9"), "data/9", "lacks this member"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_structure_names_the_member_and_the_tensor(file, opcodes, member, cause):
    file.write_bytes(torch_zip({"good": VECTOR, "bad": opcodes}))
    message = refusal(file)
    assert f"member 'archive/{member}': tensor 'bad" in message
    assert cause in message


def test_a_huge_tree_without_tensors_is_one_entry(file):
    file.write_bytes(torch_zip({"good": VECTOR, "tree": b"N" + b"2\x86" * 100}))
    assert tensorkeep.open(file).skipped == {"tree": "a tuple of 2 items"}


def test_the_limit_on_bytes_can_be_changed(file):
    file.write_bytes(torch_zip({"w": tensor_opcodes((1 << 30,), (0,))}))
    assert tensorkeep.open(file, max_bytes="5GB")["w"][-2:].tolist() == [0, 0]


def flip(file, where):
    data = bytearray(file.read_bytes())
    data[data.index(where) + 1] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    "view",
    [lambda t: t, lambda t: t[5:], lambda t: t.view(2, -1).T],
    ids=["whole", "part", "strided"],
)
@pytest.mark.parametrize("size", [100, 3_000_000])
@pytest.mark.parametrize("options", [(), ("--dtype", "bf16")])
def test_a_flipped_bit_fails_the_crc(file, view, size, options):
    values = torch.arange(size, dtype=torch.float32)
    torch.save({"first": torch.ones(1), "weight": view(values)}, file)
    flip(file, values[50:54].numpy().tobytes())
    assert "member 'model/data/1': tensor 'weight': its bytes do not match their CRC" in refusal(
        file, *options
    )
    with pytest.raises(SafetensorError, match="CRC"):
        tensorkeep.open(file)["weight"].load()


def test_a_flipped_bit_in_the_pickle_fails_its_crc(file):
    torch.save({"a_long_name": torch.ones(1)}, file)
    flip(file, b"long_name")
    assert "data.pkl': its bytes do not match their CRC" in refusal(file)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("size", [4, 100_000])
def test_a_wrong_crc_in_an_npz_is_found(save, size, tmp_path):
    file = tmp_path / "a.npz"
    save(file, weight=np.arange(size))
    crc = struct.pack("<I", zipfile.ZipFile(file).infolist()[0].CRC)
    file.write_bytes(file.read_bytes().replace(crc, b"oops"))
    assert "member 'weight.npy': tensor 'weight': its bytes do not match" in refusal(file)


@pytest.mark.parametrize(
    ("listed", "cause"), [(1128, "does not inflate to"), (4_000_000_000, "cannot inflate to")]
)
def test_a_member_that_lies_about_its_size_is_refused(listed, cause, tmp_path):
    array = io.BytesIO()
    np.save(array, np.zeros(1000, "u1"))
    data = zip_bytes({"w.npy": array.getvalue() + bytes(5_000_000)}, zipfile.ZIP_DEFLATED)
    (tmp_path / "a.npz").write_bytes(
        data.replace(struct.pack("<I", 5_001_128), struct.pack("<I", listed))
    )
    message = refusal(tmp_path / "a.npz")
    assert "member 'w.npy': tensor 'w'" in message
    assert cause in message


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_cut_off_file_names_the_tensor(file, as_zip):
    tensors = {"first": torch.ones(1), "large": torch.ones(100_000)}
    torch.save(
        tensors if as_zip else {"large": tensors["large"]},
        file,
        _use_new_zipfile_serialization=as_zip,
    )
    file.write_bytes(file.read_bytes()[:200_000])
    message = refusal(file)
    assert ("member 'model/data/1': " if as_zip else "") + "tensor 'large'" in message
    assert "cut off" in message
    assert run_cli("scan", file).returncode == 1


def test_members_with_one_name_are_refused(file):
    file.write_bytes(torch_zip({"w": VECTOR}, **{"DATA/0": bytes(16)}))
    assert "two members named" in refusal(file)


def test_names_from_a_pickle_cannot_reach_the_terminal(file):
    file.write_bytes(
        torch_zip({"\x1b[2J": VECTOR, "\x1b]0;": text("\x1bm") + text("f") + b"\x93)R"})
    )
    for command in (
        ["inspect", file, "--stats"],
        ["scan", file],
        ["convert", file, file.parent / "o", "--dry-run"],
    ):
        done = run_cli(*command)
        assert "\\u001b" in done.stdout
        assert "\x1b" not in done.stdout + done.stderr


def samples():
    state = {"w": torch.arange(6.0).view(2, 3).T, "n": [np.arange(3), 1.5, "s"]}
    for as_zip in (True, False):
        torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=as_zip)
        yield file.getvalue()
    np.savez_compressed(file := io.BytesIO(), a=np.arange(6), b={"c": np.ones(2)})
    yield file.getvalue()
    yield from (pickle.dumps(state, protocol) for protocol in (0, 5))


@pytest.mark.parametrize("sample", list(samples()), ids=["zip", "stream", "npz", "text", "framed"])
def test_any_damage_gives_an_error_or_tensors_and_never_a_crash(sample):
    for size in range(0, len(sample), 7):
        with pytest.raises(SafetensorError):
            tensorkeep.open(io.BytesIO(sample[:size])).load()
    generator = random.Random(0)
    for _ in range(1500):
        data = bytearray(sample)
        for _ in range(generator.randint(1, 3)):
            data[generator.randrange(len(data))] = generator.randrange(256)
        with contextlib.suppress(SafetensorError):
            tensorkeep.open(io.BytesIO(data), max_bytes="1MB").load()
