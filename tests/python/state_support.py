"""Strict comparison of nested state."""

import struct

import numpy as np
import torch

from support import flat_bytes


def assert_identical(actual, expected):
    """Assert the same types, order and bits all the way down."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_identical(list(actual.items()), list(expected.items()))
        assert getattr(actual, "__dict__", None) == getattr(expected, "__dict__", None)
    elif isinstance(expected, list | tuple):
        for got, wanted in zip(actual, expected, strict=True):
            assert_identical(got, wanted)
    elif hasattr(expected, "dtype"):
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
