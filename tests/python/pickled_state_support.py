"""Comparing what we make of a pickle with what torch does."""

import collections
import io
import json
import warnings

import numpy as np
import torch

import tensorkeep
from state_support import assert_identical
from tensorkeep import _native
from tensorkeep.torch import load_state

# torch cannot read its own files of protocol 0.
LAYOUTS = [(protocol, is_zip) for protocol in range(1, 6) for is_zip in (True, False)]


def saved(value, protocol=2, is_zip=True):
    file = io.BytesIO()
    torch.save(value, file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    return file.getvalue()


def by_torch(file):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.load(file, weights_only=False, map_location="cpu")


def stored_form(file):
    """Return the version, the structure and the tensors' names."""
    catalog = _native.Catalog.open_state(file, False, False)
    metadata = catalog.metadata()
    structure = json.loads(metadata["tensorkeep.state"])
    return int(metadata["tensorkeep.state.version"]), structure, sorted(catalog.keys())


def both_ways(file):
    """Return the state as it is loaded from the pickle, and from its conversion."""
    converted = file.with_name("converted.pt")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensorkeep.convert(file, converted, keep_structure=True, force=True, durable=False)
    assert not _native.Catalog.open_state(converted, False, False).is_pickle()
    return load_state(file), load_state(converted)


class Comparison:
    """Also of attributes, and of which tensors and objects are one."""

    def __init__(self):
        self._partners = {}

    def check(self, actual, expected):
        assert type(actual) is type(expected)
        is_object = hasattr(expected, "__dict__") and not isinstance(expected, dict)
        if is_object and id(expected) in self._partners:
            assert actual is self._partners[id(expected)][0]
        elif isinstance(expected, type) or expected is None:
            assert actual is expected
        elif is_object:
            self._partners[id(expected)] = actual, expected
            if isinstance(expected, torch.Tensor):
                self._check_tensor(actual, expected)
            elif isinstance(expected, list | tuple):
                self.check(list(actual), list(expected))
            self.check(vars(actual), vars(expected))
        elif isinstance(expected, dict):
            self.check(list(actual.items()), list(expected.items()))
            self.check(getattr(actual, "__dict__", None), getattr(expected, "__dict__", None))
        elif isinstance(expected, list | tuple | collections.deque):
            for got, wanted in zip(actual, expected, strict=True):
                self.check(got, wanted)
        elif isinstance(expected, np.ndarray) and expected.dtype.byteorder == ">":
            assert_identical(actual, expected.astype(expected.dtype.newbyteorder()))
        else:
            assert_identical(actual, expected)

    @staticmethod
    def _check_tensor(actual, expected):
        assert (actual.layout, actual.requires_grad) == (expected.layout, expected.requires_grad)
        actual, expected = (
            each.detach().to_dense().resolve_conj().resolve_neg().as_subclass(torch.Tensor)
            for each in (actual, expected)
        )
        assert_identical(actual, expected)


def assert_loads_as_torch(file):
    expected = by_torch(file)
    loaded = both_ways(file)
    for state in loaded:
        Comparison().check(state, expected)
    return loaded
