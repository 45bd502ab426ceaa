"""Random files, written by each library and read by the other."""

import json
import math
import struct

import ml_dtypes  # noqa: F401  # gives NumPy the narrow floats by name
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorkeep
import tensorkeep.numpy
import tensorkeep.torch
from support import DTYPES, PLAIN_DTYPES, assert_same, entry, file_bytes, flat_bytes

texts = st.text(max_size=6) | st.text('a."\\/\n\0\x7f\u2028é😀', max_size=4)
shapes = st.lists(st.integers(0, 4), max_size=4)
# With more than one key, the reference's order is random.
one_key = st.none() | st.dictionaries(texts, texts, min_size=1, max_size=1)


@st.composite
def arrays(draw, names):
    dtype, shape = np.dtype(draw(st.sampled_from(list(names)))), draw(shapes)
    random = np.random.default_rng(draw(st.integers(0, 255)))
    size = math.prod(shape) * dtype.itemsize
    values = random.integers(2 if dtype.kind == "b" else 256, size=size, dtype="u1")
    return values.view(dtype).reshape(shape)


def as_torch(array):
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    flat_bytes(tensor)[:] = flat_bytes(array)
    return tensor


def checkpoints(dtypes):
    return st.dictionaries(texts, arrays(dtypes.values()), max_size=5)


@given(tensors=checkpoints(DTYPES), metadata=one_key)
def test_saving_gives_the_bytes_of_the_reference(tensors, metadata, path):
    in_torch = {name: as_torch(array) for name, array in tensors.items()}
    expected = safetensors.torch.save(in_torch, metadata)
    assert tensorkeep.torch.save(in_torch, metadata) == expected
    assert tensorkeep.numpy.save(tensors, metadata) == expected
    tensorkeep.torch.save_file(in_torch, path, metadata, durable=False)
    assert path.read_bytes() == expected


@given(tensors=checkpoints(DTYPES), metadata=st.dictionaries(texts, texts, min_size=1))
def test_we_load_what_the_reference_saves(tensors, metadata, framework, path):
    safetensors.numpy.save_file(tensors, path, metadata)
    if framework.name == "torch":
        tensors = {name: as_torch(array) for name, array in tensors.items()}
    assert_same(framework.ours.load(path.read_bytes()), tensors)
    for backend in ("mmap", "pread"):
        with tensorkeep.safe_open(path, framework.name, backend=backend) as file:
            assert (file.keys(), file.metadata()) == (sorted(tensors), metadata)
            assert_same(file.get_tensors(), tensors)
            assert_same({name: file.get_tensor(name) for name in tensors}, tensors)


@given(tensors=checkpoints(PLAIN_DTYPES), metadata=st.dictionaries(texts, texts))
def test_the_reference_loads_what_we_save(tensors, metadata, path):
    tensorkeep.numpy.save_file(tensors, path, metadata, durable=False)
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata() == metadata
        assert_same(file.get_tensors(), tensors)


HEADER = {
    "__metadata__": {"format": "pt"},
    "weight": entry("F32", [2, 1], 0, 8),
    "none": entry("I16", [0], 8, 8),
    "q": entry("F4", [4], 8, 10),
}
TOKENS = [
    *(bytes([byte]) for byte in b'{}[]",:\\ \t\n\x000129-+.eEu\x7f\x80\xc3\xff'),
    *(b"", b"null", b"true", b"1e999", b"\\u0041", b"\\ud83d", b"18446744073709551616", b'"x":1,'),
]
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 10)
    | st.sampled_from([1 << 32, 1 << 63, (1 << 64) - 1, 1 << 64, 2.0, "", "U8", "F32", "F6_E2M3"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("F32"), inner),
    max_leaves=4,
)


def verdict(api, content):
    try:
        return dict(api.deserialize(content))
    except api.SafetensorError:
        return None


many = settings(max_examples=5 * settings.default.max_examples)


@many
@given(
    st.lists(
        st.tuples(st.integers(0, 240), st.integers(0, 2), st.sampled_from(TOKENS)),
        min_size=1,
        max_size=2,
    )
)
def test_edited_header_text_gets_the_verdict_of_the_reference(edits):
    text = bytearray(json.dumps(HEADER, separators=(",", ":")).encode())
    for start, length, token in edits:
        text[start : start + length] = token
    content = file_bytes(bytes(text), b"0123456789")
    assert verdict(tensorkeep, content) == verdict(safetensors, content)


@many
@given(
    name=st.sampled_from(list(HEADER)),
    field=st.sampled_from([None, "dtype", "shape", "data_offsets", "other"]),
    value=json_values,
)
def test_edited_header_values_get_the_verdict_of_the_reference(name, field, value):
    header = HEADER | {name: value if field is None else HEADER[name] | {field: value}}
    content = file_bytes(header, b"0123456789")
    assert verdict(tensorkeep, content) == verdict(safetensors, content)


@pytest.mark.parametrize("misalign", [0, 5])
def test_every_cut_and_header_length_gets_the_verdict_of_the_reference(misalign):
    whole = file_bytes(HEADER, b"0123456789", misalign)
    for size in range(len(whole) + 2):
        for content in ((whole + b" ")[:size], struct.pack("<Q", size) + whole[8:]):
            assert verdict(tensorkeep, content) == verdict(safetensors, content), size
