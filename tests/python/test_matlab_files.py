"""MAT-files that scipy does not write: big-endian, packed, with objects, or damaged."""

import struct
import zlib

import numpy as np
import pytest

import tensorkeep
from pickle_support import refusal
from support import FORMAT_FIXTURES, assert_same, run_cli

TAGS = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 9, "i8": 12, "u8": 13}
CELL, STRUCT, SPARSE, DOUBLE, SINGLE, INT8, UINT8, INT16, OPAQUE = 1, 2, 5, 6, 7, 8, 9, 10, 17
LOGICAL, COMPLEX = 1 << 9, 1 << 11
VALUES = np.arange(6).reshape(2, 3)


def element(tag, data, order="<"):
    return struct.pack(order + "II", tag, len(data)) + data + bytes(-len(data) % 8)


def numbers(values, code, order="<"):
    return element(TAGS[code], np.asarray(values, order + code).tobytes("F"), order)


def matrix(name, flags, shape, *parts, order="<"):
    header = numbers([flags, 0], "u4", order) + (numbers(shape, "i4", order) if shape else b"")
    return element(14, header + element(1, name.encode(), order) + b"".join(parts), order)


def compressed(variable, level=1):
    stream = zlib.compress(variable, level)
    return struct.pack("<II", 15, len(stream)) + stream


@pytest.fixture
def write(tmp_path):
    def write(*variables, order="<"):
        header = b"MATLAB 5.0 MAT-file".ljust(124) + struct.pack(order + "HH", 0x100, 0x4D49)
        (tmp_path / "a.mat").write_bytes(header + b"".join(variables))
        return tmp_path / "a.mat"

    return write


def load(path, **options):
    return tensorkeep.open(path, framework="np", **options).load()


@pytest.mark.parametrize("order", "<>")
def test_packed_values_keep_their_class(write, order):
    narrow, signed = numbers(VALUES, "u1", order), numbers(-VALUES, "i2", order)
    path = write(
        matrix("d", DOUBLE, [2, 3], signed, order=order),
        matrix("l", UINT8 | LOGICAL, [2, 3], narrow, order=order),
        matrix("s", SINGLE | COMPLEX, [2, 3], narrow, signed, order=order),
        matrix("i", INT16 | COMPLEX, [2, 3], narrow, signed, order=order),
        order=order,
    )
    expected = {"d": (-VALUES).astype("f8"), "l": VALUES > 0}
    expected |= {"s": (VALUES + 1j * -VALUES).astype("c8")}
    expected |= {"i.real": VALUES.astype("i2"), "i.imag": -VALUES.astype("i2")}
    assert_same(load(path), expected)


def test_version_4_can_be_big_endian_and_is_known_by_its_content(tmp_path):
    header = struct.pack(">5i", 1030, 2, 3, 0, 2) + b"a\0"
    (tmp_path / "weights").write_bytes(header + VALUES.astype(">i2").tobytes("F"))
    assert_same(load(tmp_path / "weights"), {"a": VALUES.astype("f8")})


def test_a_sparse_logical_matrix_has_bytes_that_are_tagged_as_doubles(write):
    entries = numbers([1, 0], "i4"), numbers([0, 1, 2], "i4"), element(TAGS["f8"], b"\1\1")
    path = write(matrix("m", SPARSE | LOGICAL, [2, 2], *entries))
    assert_same(load(path), {"m": ~np.eye(2, dtype=bool)})


def test_objects_and_huge_sparse_matrices_are_refused_by_name(write):
    def instance(name, of):
        return matrix(name, OPAQUE, None, element(1, b"MCOS"), element(1, of))

    no_entries = numbers([], "i4"), numbers([0, 0], "i4"), numbers([], "f8")
    path = write(
        instance("net", b"dlnetwork"),
        instance("title", b"string"),
        matrix("huge", SPARSE, [2**30, 1], *no_entries),
        matrix("c", CELL, [1, 1], element(14, b"")),
        matrix("", UINT8, [2, 3], numbers(VALUES, "u1")),
    )
    assert "dlnetwork" in refusal(path)
    assert "sparse matrix" in refusal(path, "--exclude", "net")
    model = tensorkeep.open(path, skip_unsupported=True)
    assert {name: tuple(each.shape) for name, each in model.items()} == {"c.0": (0, 0)}
    assert set(model.skipped) == {"net", "title", "huge", "#subsystem#"}


def test_a_large_array_is_inflated_and_checked_only_when_it_is_read(write):
    variable = compressed(matrix("w", SINGLE, [300, 300], numbers(np.ones(90000), "f4")))
    path = write(variable[:-1] + bytes([variable[-1] ^ 1]))
    assert run_cli("inspect", path).returncode == 0
    assert "compressed data is damaged" in refusal(path)


def test_a_struct_is_inflated_once_for_all_its_arrays(write):
    arrays = [np.full((100, 100), index, "f4") for index in range(4)]
    fields = [matrix("", SINGLE, [100, 100], numbers(each, "f4")) for each in arrays]
    names = numbers([2], "i4"), element(1, b"d\0c\0b\0a\0")
    path = write(compressed(matrix("s", STRUCT, [1, 1], *names, *fields)))
    model = tensorkeep.open(path, framework="np")
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same(model.load(), dict(zip(["s.d", "s.c", "s.b", "s.a"], arrays, strict=True)))


def test_a_stream_that_is_large_enough_to_inflate_in_place(write):
    values = np.random.default_rng(0).integers(0, 200, (6000, 6001), "u1")
    path = write(compressed(matrix("w", UINT8, values.shape, numbers(values, "u1"))))
    assert np.array_equal(load(path)["w"], values)


INT64, UINT64 = 14, 15
FLOAT_OF_ALL_ONES = 2**64 - 2**11


@pytest.mark.parametrize(
    ("kind", "code", "fits", "does_not"),
    [
        (DOUBLE, "i8", -(2**63), 2**53 + 1),
        (DOUBLE, "i8", 2**63 - 2**10, 2**63 - 1),
        (DOUBLE, "u8", FLOAT_OF_ALL_ONES, 2**64 - 1),
        (INT64, "f8", -(2**63), 2**63),
        (INT64, "u8", 2**63 - 1, 2**63),
        (UINT64, "f8", FLOAT_OF_ALL_ONES, 2**64),
        (UINT64, "i8", 2**63 - 1, -1),
        (INT8, "f4", -128, 0.5),
        (INT8, "f4", 127, np.nan),
        (SINGLE, "f8", np.inf, 1e300),
        (SINGLE, "f8", 0.5, 0.1),
    ],
)
def test_a_value_stored_in_another_type_must_fit_exactly(write, kind, code, fits, does_not):
    assert load(write(matrix("w", kind, [1, 1], numbers([fits], code))))["w"].item() == fits
    with pytest.raises(tensorkeep.SafetensorError, match="which is no"):
        load(write(matrix("w", kind, [1, 1], numbers([does_not], code))))


def nested(depth):
    inner = element(14, b"")
    for _ in range(depth):
        inner = matrix("c", CELL, [1, 1], inner)
    return inner


def sparse(rows, starts):
    values = numbers(np.ones(len(rows)), "f8")
    return matrix("m", SPARSE, [2, 2], numbers(rows, "i4"), numbers(starts, "i4"), values)


GOOD = matrix("w", DOUBLE, [2, 3], numbers(VALUES, "f8"))
BAD = {
    "cut off": GOOD[:-9],
    "do not make the shape": matrix("w", DOUBLE, [2, 2], numbers(VALUES, "f8")),
    "negative": matrix("w", DOUBLE, [-2, -3], numbers(VALUES, "f8")),
    "stores 300, which is no I8": matrix("w", INT8, [1, 1], numbers([300], "i2")),
    "ends before all of its elements": matrix("c", CELL, [2**30, 2**30], GOOD),
    "more elements than its shape": matrix("c", CELL, [1, 1], GOOD, GOOD),
    "nested more than 200 deep": nested(300),
    "at offset 128, its compressed data is damaged": compressed(GOOD)[:-4] + bytes(4),
    "compressed bytes cannot hold": compressed(struct.pack("<II", 14, 2**32 - 8) + GOOD),
    "outside its sparse matrix": sparse([2], [0, 1, 1]),
    "two entries": sparse([1, 1], [0, 2, 2]),
    "do not match its entries": sparse([0], [0, 5, 1]),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_variable_is_explained(write, message):
    assert message in refusal(write(BAD[message]))


@pytest.mark.parametrize(("name", "size"), [("v4.mat", 40), ("v7.mat", 60), ("v7.mat", 150)])
def test_a_cut_off_file_says_so(name, size, tmp_path):
    (tmp_path / name).write_bytes((FORMAT_FIXTURES / "matlab" / name).read_bytes()[:size])
    assert "cut off" in refusal(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"), [("v73-cycle.mat", "contains itself"), ("v73-object.mat", "dlnetwork")]
)
def test_version_7_3_refuses_cycles_and_objects(name, message, tmp_path):
    (tmp_path / name).write_bytes((FORMAT_FIXTURES / "matlab" / name).read_bytes())
    assert message in refusal(tmp_path / name)
