"""Strict comparison of nested state."""

import collections
import io
import json
import struct

import numpy as np
import torch

from support import file_bytes, flat_bytes, header_of


def state_bytes(node, file=None):
    """Return a file with this structure, and the tensors of another."""
    header = header_of(file) if file else {}
    header["__metadata__"] = {"tensorkeep.state": json.dumps(node), "tensorkeep.state.version": "2"}
    data = file[8 + int.from_bytes(file[:8], "little") :] if file else b""
    return io.BytesIO(file_bytes(header, data))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def assert_identical(actual, expected):
    """Assert the same types, order and bits all the way down."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_identical(list(actual.items()), list(expected.items()))
        assert getattr(actual, "__dict__", None) == getattr(expected, "__dict__", None)
        assert getattr(actual, "default_factory", 0) == getattr(expected, "default_factory", 0)
    elif isinstance(expected, type):
        assert actual is expected
    elif isinstance(expected, np.dtype):
        assert repr(actual) == repr(expected)
    elif (
        isinstance(expected, np.ndarray | np.generic)
        and expected.dtype.kind in "OUSMV"
        and expected.dtype.isbuiltin < 2
    ):
        assert (actual.dtype, repr(actual.tolist())) == (expected.dtype, repr(expected.tolist()))
    elif isinstance(expected, list | tuple | collections.deque):
        assert getattr(actual, "maxlen", None) == getattr(expected, "maxlen", None)
        for got, wanted in zip(actual, expected, strict=True):
            assert_identical(got, wanted)
    elif hasattr(expected, "shape"):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if isinstance(expected, torch.Tensor):
            assert actual.requires_grad == expected.requires_grad
        else:
            actual, expected = np.asarray(actual), np.asarray(expected)
        assert np.array_equal(flat_bytes(actual), flat_bytes(expected))
    elif isinstance(expected, float | complex):
        got, wanted = (struct.pack("dd", each.real, each.imag) for each in (actual, expected))
        assert got == wanted
    else:
        assert actual == expected
