"""Changing the import is the whole migration: names, signatures, results and errors."""

import importlib
import inspect
import pickle
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch

import tensorkeep
import tensorkeep.torch
from support import assert_same

ARRAY = np.arange(6, dtype="f4").reshape(2, 3)


def public_names():
    for suffix in ("", ".numpy", ".torch"):
        for name, value in vars(importlib.import_module("safetensors" + suffix)).items():
            foreign = getattr(value, "__module__", None) in ("typing", "collections")
            if not (name.startswith("_") or foreign or isinstance(value, ModuleType)):
                yield suffix, name


def api_of(package):
    root = importlib.import_module(package)
    modules = {name: importlib.import_module(f"{package}.{name}") for name in ("numpy", "torch")}
    return SimpleNamespace(**(vars(root) | modules))


OURS, REFERENCE = api_of("tensorkeep"), api_of("safetensors")


def spec(api, **changes):
    fields = {"dtype": "float32", "shape": [2, 3], "data_ptr": ARRAY.ctypes.data, "data_len": 24}
    return api.TensorSpec(**(fields | changes))


def closed(file):
    with file:
        return file


@pytest.fixture
def saved(path):
    tensors = {"b": ARRAY, "a": np.ones(3, "u1"), "é": np.ones(1), "Z": np.ones(1)}
    safetensors.numpy.save_file(tensors, path, {"format": "np", "note": "ü\n"})
    return path


@pytest.mark.parametrize(("suffix", "name"), list(public_names()))
def test_every_public_name_takes_the_same_arguments(suffix, name):
    module = importlib.import_module("tensorkeep" + suffix)
    assert name in module.__all__
    if name == "SafetensorError":
        assert module.SafetensorError.__bases__ == safetensors.SafetensorError.__bases__
        return
    if name in ("PrefetchLoader", "PySafeSlice", "TensorMeta"):  # only a handle makes these
        theirs = {each for each in dir(getattr(safetensors, name)) if each[0] != "_"}
        assert theirs <= set(dir(getattr(module, name)))
        return
    ours = list(inspect.signature(getattr(module, name)).parameters.values())
    reference = getattr(importlib.import_module("safetensors" + suffix), name)
    theirs = list(inspect.signature(reference).parameters.values())
    for mine, expected in zip(ours[: len(theirs)], theirs, strict=True):
        assert (mine.name, mine.kind) == (expected.name, expected.kind)
        if expected.default is not ... and mine.name != "backend":
            assert mine.default == expected.default
    for extra in ours[len(theirs) :]:
        assert extra.kind is extra.KEYWORD_ONLY
        assert extra.default is not extra.empty


def test_objects_have_every_public_attribute(saved):
    for make in (
        spec,
        lambda api: api.safe_open(saved, "np"),
        lambda api: api.safe_open(saved, "np").get_slice("a"),
    ):
        assert {name for name in dir(make(REFERENCE)) if name[0] != "_"} <= set(dir(make(OURS)))


RESULTS = {
    "keys": lambda api, path: api.safe_open(path, "np").keys(),
    "offset_keys": lambda api, path: api.safe_open(path, "pt").offset_keys(),
    "metadata": lambda api, path: api.safe_open(path, "numpy", None).metadata(),
    "order": lambda api, path: list(api.safe_open(path, "pytorch", "cpu").get_tensors()),
    "deserialize": lambda api, path: dict(api.deserialize(path.read_bytes())),
    "deserialized_types": lambda api, path: {
        key: type(value) for key, value in api.deserialize(path.read_bytes())[0][1].items()
    },
    "serialize": lambda api, _: api.serialize({"a": spec(api)}, {"k": "v"}),
    "serialize_file": lambda api, path: (
        api.serialize_file({"a": spec(api)}, path),
        path.read_bytes(),
    ),
    "spec": lambda api, _: repr(spec(api)),
    "f4_spec": lambda api, _: spec(api, dtype="float4_e2m1fn_x2").shape,
    "storage_size": lambda api, _: api.torch.storage_size(torch.ones(5)[1:]),
    "storage_ptr": lambda api, _: api.torch.storage_ptr(torch.from_numpy(ARRAY)[1:]),
}


@pytest.mark.parametrize("call", RESULTS)
def test_results_are_those_of_the_reference(call, saved):
    ours, theirs = (RESULTS[call](api, saved) for api in (OURS, REFERENCE))
    assert (type(ours), ours) == (type(theirs), theirs)


# A call, and a phrase that both messages have.
ERRORS = [
    (lambda api, path: api.safe_open(path, "caffe"), "framework caffe is invalid"),
    (lambda api, path: api.safe_open(path, 3), "framework"),
    (lambda api, path: api.safe_open(path, "pt", "gpu"), "device gpu is invalid"),
    (lambda api, path: api.safe_open(path, "pt", -1), "device -1 is invalid"),
    (lambda api, path: api.safe_open(path, "np", "cuda:0"), "is not supported for framework numpy"),
    (lambda api, path: api.safe_open(path, "np", backend="x"), 'backend "x" is invalid'),
    (lambda api, path: api.safe_open(path.with_name("x"), "np"), "No such file or directory"),
    (lambda api, _: api.safe_open(None, "np"), "NoneType"),
    (lambda api, path: api.safe_open(path, "np").get_tensor("x"), "does not contain tensor x"),
    (lambda api, path: api.safe_open(path, "np").get_slice("x"), "does not contain tensor x"),
    (lambda api, path: api.safe_open(path, "np").get_tensor(0), "str"),
    (lambda api, path: api.safe_open(path, "np").get_slice("b")[9], "out of bounds"),
    (lambda api, path: api.safe_open(path, "pt").get_slice("b")[9], "9 is out of bounds for dim"),
    (lambda api, path: api.safe_open(path, "np").get_slice("b")[..., ...], "Only one ellipsis"),
    (lambda api, path: api.safe_open(path, "np").get_slice("b")[0.5], "Unsupported slice index"),
    (lambda api, path: closed(api.safe_open(path, "np")).keys(), "File is closed"),
    (lambda api, path: closed(api.safe_open(path, "np")).get_tensor("a"), "File is closed"),
    (lambda api, _: api.deserialize("text"), "bytes"),
    (lambda api, _: spec(api, dtype="float128"), 'Unknown dtype "float128"'),
    (lambda api, _: spec(api, shape=[-1]), "int"),
    (lambda api, _: api.serialize({"a": {}}), "TensorSpec"),
    (lambda api, _: api.serialize({"a": spec(api, data_len=4)}), "invalid shape, data type, or"),
    (lambda api, _: api.numpy.save({1: ARRAY}), "str"),
    (lambda api, _: api.numpy.save({"\ud800": ARRAY}), "surrogates"),
    (lambda api, _: api.numpy.save({}, {"epoch": 3}), "metadata"),
    (lambda api, _: api.numpy.save({"a": np.ones(1, "c16")}), 'Unknown dtype "complex128"'),
    (lambda api, path: api.numpy.save_file({}, path / "x"), "Error while serializing: I/O error"),
    (lambda api, _: api.torch.save([]), "Expected a dict of"),
    (lambda api, _: api.torch.save({"a": 1}), "Key `a` is invalid, expected torch.Tensor"),
    (lambda api, _: api.torch.save({"a": torch.eye(2).to_sparse()}), "library does not support"),
    (lambda api, _: api.torch.save({"a": torch.ones(1, device="meta")}), "copy out of meta"),
    (lambda api, _: api.torch.save(dict.fromkeys("ab", torch.ones(1))), "tensors share memory"),
]


@pytest.mark.parametrize(("call", "phrase"), ERRORS)
def test_errors_have_the_type_and_phrase_of_the_reference(call, phrase, saved):
    with pytest.raises(Exception, match=phrase) as theirs:
        call(REFERENCE, saved)
    kind = tensorkeep.SafetensorError if theirs.type is safetensors.SafetensorError else theirs.type
    with pytest.raises(kind, match=phrase) as ours:
        call(OURS, saved)
    restored = pickle.loads(pickle.dumps(ours.value))
    assert isinstance(restored, kind)
    assert str(restored) == str(ours.value)


def test_a_null_address_is_refused():
    with pytest.raises(tensorkeep.SafetensorError, match="null"):
        tensorkeep.serialize({"a": spec(OURS, data_ptr=0)})


def test_a_torch_device_object_names_the_device(saved):
    loaded = tensorkeep.torch.load_file(saved, torch.device("cpu"))
    assert_same(loaded, REFERENCE.torch.load_file(saved))


def test_private_names_that_other_libraries_import_work(saved):
    whole = torch.ones(4)
    tensors = {"whole": whole, "part": whole[1:]}
    for call in (
        lambda api: api._find_shared_tensors(tensors),
        lambda api: api._remove_duplicate_names(tensors, discard_names=["part"]),
        lambda api: [(api._is_complete(each), api._end_ptr(each)) for each in tensors.values()],
    ):
        assert call(OURS.torch) == call(REFERENCE.torch)
    with saved.open("rb") as handle, tensorkeep._safe_open_handle(handle, "np") as file:
        assert_same(file.get_tensors(), REFERENCE.numpy.load_file(saved))
