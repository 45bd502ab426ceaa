"""What the Flax importer lists, refuses and finds wrong. test_formats.py checks the values."""

import pytest

import tensorkeep
from support import FORMAT_FIXTURES

FLAX = FORMAT_FIXTURES / "flax"


def text(value):
    return bytes([0xA0 + len(value)]) + value.encode()


def mapping(**values):
    return bytes([0x80 + len(values)]) + b"".join(text(key) + values[key] for key in values)


def array(dtype, size, data):
    payload = b"\x93\x91\xcf" + size.to_bytes(8, "big") + text(dtype) + bytes([0xC4, len(data)])
    return bytes([0xC7, len(payload + data), 1]) + payload + data


def chunked(*chunks):
    numbered = mapping(**{str(at): each for at, each in enumerate(chunks)})
    return mapping(__msgpack_chunked_array__=b"\xc3", shape=b"\x81\xa10\x02", chunks=numbered)


BYTE = array("uint8", 1, b"\7")


def test_what_is_no_array_is_listed():
    skipped = dict(tensorkeep.open(FLAX / "checkpoint_7").skipped)
    assert set(skipped) == {"step", "rate", *(f"others.{at}" for at in range(8))}


@pytest.mark.parametrize(
    ("leaf", "reason"),
    [
        (array("complex128", 1, bytes(16)), "complex128"),
        (b"\xd4\x2a\0", "extension 42"),
        (text("PLACEHOLDER://odd"), "Open the folder"),
        (text("//GDAPlaceholder:odd"), "not in this file"),
    ],
)
def test_a_weight_that_cannot_be_read_is_refused_by_name(leaf, reason, path):
    path.write_bytes(mapping(odd=leaf, fine=BYTE))
    with pytest.raises(tensorkeep.SafetensorError, match=f"odd.*{reason}"):
        tensorkeep.open(path)
    assert list(tensorkeep.open(path, skip_unsupported=True)) == ["fine"]


@pytest.mark.parametrize(
    ("leaf", "fault"),
    [
        (BYTE[:-1], "cut off"),
        (BYTE + b"\0", "1 bytes follow its end"),
        (array("float32", 2, bytes(4)), "has 4 bytes of values"),
        (array("float32", 2**63, bytes(4)), "64 bits"),
        (b"\xdd\xff\xff\xff\xff", "cut off"),
        (b"\x91" * 100_000, "nested"),
        (chunked(BYTE), "has 1 bytes of values"),
        (chunked(BYTE, array("int8", 1, b"\7")), "one dtype"),
    ],
    ids=range(8),
)
def test_damage_is_explained_whatever_the_file_is_called(leaf, fault, path):
    path.write_bytes(mapping(w=leaf))
    with pytest.raises(tensorkeep.SafetensorError, match=fault):
        tensorkeep.open(path)
