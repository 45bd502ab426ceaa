"""Pickles that keep their structure: `load_state`, and `convert --keep-structure`."""

import argparse
import collections
import gzip
import io
import json
import math
import pathlib
import pickle
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing._internal.two_tensor import TwoTensor

import state_objects
import tensorkeep
from pickle_support import members_of, tensor_opcodes, text, torch_zip, write_tar_layout, zip_bytes
from pickled_state_support import (
    LAYOUTS,
    Comparison,
    assert_loads_as_torch,
    both_ways,
    by_torch,
    saved,
    stored_form,
)
from remote_support import Web, isolate
from state_support import assert_identical
from support import SHARED, mapped_file, run_cli, run_python
from tensorkeep import SafetensorError, _native
from tensorkeep._state import classes, numpy_values, standard_values
from tensorkeep.torch import _redirect, _state_values, load_state, save_state

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
every_layout = pytest.mark.parametrize(("protocol", "is_zip"), LAYOUTS)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "old.pt"


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(classes, "_by_name", {})
    monkeypatch.setattr(classes, "_names", [])
    return tensorkeep.register_classes


def plain_state():
    """All that version 1 holds."""
    flat = torch.arange(24.0)
    shared, data, array = torch.ones(2), bytes(range(256)) * 20, np.arange(3)
    nan = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]
    return {
        "model": torch.nn.BatchNorm1d(2).state_dict(),
        "scalars": [None, True, False, 0, -0.0, 1.0, 1e16, 1e-7, 5e-324, nan, -math.inf, 2 - 0.5j],
        "integers": [
            sign * (2**bits + step)
            for bits in (31, 53, 63, 64, 127, 128, 255, 9000)
            for sign in (1, -1)
            for step in (-1, 0)
        ],
        "texts": ["", 'é"\\\n\0😀', "a\udc80\ud83d\ude00", "long é" * 2000],
        "bytes": [b"", data, data, b"\xff"],
        "containers": [(), (1, (2, [3])), torch.Size([2, 3]), collections.Counter("aab"), {}],
        "keys": {key: torch.ones(1) for key in (1, "1", 0.5, None, (1, "a"), (2,), b"k", "\udc80")},
        "a.b": torch.ones(1),
        "a": {"b": torch.zeros(1)},
        "arrays": [array, array, np.ones((2, 3), "f2").T, np.ones(2, ml_dtypes.bfloat16)],
        "numpy scalars": [np.float64(0.1), np.bool_(True), np.uint8(7), np.complex64(1j)],
        "grad": [torch.ones(2, requires_grad=True), torch.nn.Parameter(torch.ones(2), False)],
        "one object": [shared, shared, torch.nn.Parameter(shared)],
        "views": [flat[4:10].view(2, 3).T, flat, flat.view(4, 6)[:, ::2], flat[3].expand(5)],
        "overlap": [(other := torch.arange(9))[:5], other[3:], other[::4]],
        "strides": torch.randn(2, 3, 1, 4).contiguous(memory_format=torch.channels_last),
        "empty": [torch.ones(0, 3), torch.tensor(2), torch.ones(3, 0).T],
        "signs": [(number := torch.tensor([1 + 2j])), number.conj(), torch._neg_view(shared)],
        "dtypes": [torch.ones(3).to(each) for each in (torch.bfloat16, torch.bool, torch.int8)],
    }


@every_layout
def test_a_plain_state_is_what_torch_loads_and_what_save_state_stores(file, protocol, is_zip):
    file.write_bytes(saved(plain_state(), protocol, is_zip))
    for state in assert_loads_as_torch(file):
        state["views"][1][4] = -1
        assert state["views"][0][0, 0] == state["views"][2][0, 2] == -1
        assert state["strides"].is_contiguous(memory_format=torch.channels_last)
    direct = file.with_name("direct")
    save_state(by_torch(file), direct, durable=False)
    assert stored_form(file) == stored_form(direct)
    assert stored_form(file)[0] == 1


@pytest.mark.parametrize("protocol", range(6))
def test_a_plain_pickle_is_what_pickle_loads(file, protocol):
    data = pickle.dumps(plain_state(), protocol)
    file.write_bytes(data)
    for state in both_ways(file):
        Comparison().check(state, pickle.loads(data))


def test_the_newer_dtypes_keep_their_views(file):
    codes = torch.arange(12, dtype=torch.uint8)
    pairs = codes.clone().view(torch.float4_e2m1fn_x2).view(3, 4)
    fp8 = codes.clone().view(torch.float8_e4m3fn)
    torch.save([pairs, pairs[1:], fp8, fp8[::2], codes.clone().view(torch.uint16)], file)
    for state in both_ways(file):
        for got, wanted in zip(state, by_torch(file), strict=True):
            assert (got.dtype, got.stride()) == (wanted.dtype, wanted.stride())
            assert torch.equal(got.view(torch.uint8), wanted.view(torch.uint8))


@every_layout
def test_the_values_of_version_2_match_torch(file, protocol, is_zip, register):
    register(*state_objects.CLASSES)
    root = state_objects.Tree()
    state_objects.Tree(root)
    values = {**state_objects.VALUES, **state_objects.OBJECTS, "tree": [root, root.children]}
    if protocol < 2:
        del values["slots"]  # which pickle refuses
    file.write_bytes(saved(values, protocol, is_zip))
    assert stored_form(file)[0] == 2
    expected = by_torch(file)
    for state in both_ways(file):
        tree, children = state.pop("tree")
        assert tree.children[0].parent is tree
        assert children[0] is tree.children[0]
        assert_identical(state, {key: expected[key] for key in values if key != "tree"})


@pytest.mark.parametrize("name", state_objects.GENERATORS)
def test_a_generator_goes_on_where_it_stood(file, name):
    make, draw = state_objects.GENERATORS[name]
    generator = make()
    draw(generator)
    torch.save(generator, file)
    assert [draw(each) for each in both_ways(file)] == [draw(generator)] * 2


@every_layout
def test_tensors_that_safetensors_cannot_hold_come_back(file, protocol, is_zip, register):
    register(state_objects.Tagged)
    noted, parameter = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    noted.note, parameter.other = "a", noted
    quantized = torch.quantize_per_channel(
        torch.randn(2, 3), torch.tensor([0.1, 0.2]), torch.tensor([0, 1]), 0, torch.qint8
    )
    wide = torch.tensor([1j, 2, 3], dtype=torch.complex128)
    exact = {
        "attributes": [noted, parameter, torch.ones(2).as_subclass(state_objects.Tagged)],
        "sparse": [torch.eye(3).to_sparse(), torch.nn.Parameter(torch.eye(2).to_sparse())],
        "complex128": [wide, wide[1:].conj()],
        "tensor keys": {parameter: 1},
    }
    others = [quantized, torch.ones(2, 3, device="meta"), (whole := torch.arange(4.0))[1:]]
    file.write_bytes(saved([exact, *others, whole.storage()], protocol, is_zip))
    for state, codes, meta, part, storage in both_ways(file):
        Comparison().check(state, by_torch(file)[0])
        assert torch.equal(codes, quantized)
        assert (meta.device.type, meta.shape) == ("meta", (2, 3))
        part[0] = 7
        assert (storage.dtype, storage.tolist()) == (torch.float32, [0, 7, 2, 3])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors_and_wrapper_subclasses_come_back(file, register):
    register(TwoTensor)
    nested = torch.nested.nested_tensor([torch.ones(1), torch.zeros(2)])
    torch.save([nested, TwoTensor(torch.ones(2), torch.zeros(2))], file)
    for parts, pair in both_ways(file):
        assert_identical(parts.unbind(), nested.unbind())
        assert (type(pair), pair.a.tolist(), pair.b.tolist()) == (TwoTensor, [1, 1], [0, 0])


@pytest.mark.parametrize(
    ("kind", "data"), [("numpy", np.arange(3, dtype="f4")), ("cpu_tensor", torch.arange(3.0))]
)
def test_a_tensor_of_a_device_without_storages_matches_torch(file, kind, data):
    class Carried:
        def __reduce__(self):
            make = getattr(torch._utils, f"_rebuild_device_tensor_from_{kind}")
            return make, (data, torch.bfloat16, "xla:0", True)

    torch.save(Carried(), file)
    assert stored_form(file)[1] == {"tensor": "state", "requires_grad": True, "device": "xla:0"}
    assert_loads_as_torch(file)


@every_layout
def test_a_whole_module_and_its_optimizer_translate(file, protocol, is_zip, register):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2))
    model[2].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    file.write_bytes(saved([model, optimizer], protocol, is_zip))
    with pytest.warns(tensorkeep.RecordWarning, match="Sequential"):
        record, _ = load_state(file)
    assert torch.equal(record._modules["0"]._parameters["bias"], model[0].bias)

    register(torch.nn.Sequential, torch.nn.Linear, torch.nn.ReLU, torch.optim.Adam)
    for loaded, its_optimizer in both_ways(file):
        assert torch.equal(loaded(torch.ones(2)), model(torch.ones(2)))
        assert loaded[2].weight is loaded[0].weight is its_optimizer.param_groups[0]["params"][0]
        assert_identical(its_optimizer.state_dict(), optimizer.state_dict())


def test_a_config_that_points_at_its_parents_comes_back(file, register):
    omegaconf = pytest.importorskip("omegaconf")
    config = omegaconf.OmegaConf.create({"a": {"b": [1, {"c": "${d}"}]}, "d": 2.5})
    torch.save({"config": config}, file)
    register("omegaconf.*")
    for state in both_ways(file):
        assert state["config"] == config
        assert state["config"].a.b[1].c == 2.5


def test_python_2_strings_names_and_classes(file):
    items = {
        "strings": b"(U\x03caf" + b"U\x02\xc3\xa9" + b"U\x01\xff" + b"S'a\\n'\nl",
        "ordered": b"ccollections\nOrderedDict\n]](U\x01aL12345678901234567890123L\nea\x85R",
        "range": b"c__builtin__\nxrange\nK\x03\x85R",
        "classic": b"(iargparse\nNamespace\n}U\x01aK\x01sb",
        "twice": b"}(K\x01K\x02K\x03K\x04K\x01K\x05u",
    }
    file.write_bytes(torch_zip(items))
    expected = {
        "strings": ["caf", "é", b"\xff", "a\n"],
        "ordered": collections.OrderedDict(a=12345678901234567890123),
        "range": range(3),
        "classic": argparse.Namespace(a=1),
        "twice": {1: 5, 3: 4},
    }
    for state in both_ways(file):
        assert_identical(state, expected)


def test_computed_callables_stay_inert(file):
    attribute = b"c__builtin__\ngetattr\ncm\nA\n" + text("b") + b"\x86R"
    nested = text("m") + text("Outer.Inner") + b"\x93"
    file.write_bytes(
        torch_zip({"a": attribute + b")R", "b": b"cm\nf\n)RK\x01\x85R", "c": nested + b")\x81"})
    )
    assert [node for _, node in stored_form(file)[1]["dict"]] == [
        {"instance": "m:A.b"},
        {"instance": "operator:call", "args": [{"instance": "m:f"}, 1]},
        {"instance": "m:Outer.Inner", "new": True},
    ]


def test_the_tar_layout_matches_torch(file):
    write_tar_layout(file)
    for state in assert_loads_as_torch(file):
        assert state["b"].data_ptr() == state["a"][0, 1].data_ptr()


def test_a_big_endian_archive_matches_torch(file):
    storage = tensor_opcodes((4,), (1,)).partition(b"\n(")[2].partition(b"Q")[0] + b"Q"
    members = {"byteorder": b"big", "data/0": struct.pack(">4f", 0, 1, 2, 3)}
    file.write_bytes(torch_zip({"w": tensor_opcodes((2, 2), (1, 2)), "s": storage}, **members))
    for state in both_ways(file):
        assert_identical(state["w"], by_torch(file)["w"])
        assert state["s"].tolist() == [0, 1, 2, 3]


def test_the_device_is_kept(file):
    torch.save({"w": torch.arange(3.0)}, file)
    members = members_of(file)
    members["old/data.pkl"] = members["old/data.pkl"].replace(text("cpu"), text("cuda:7"))
    file.write_bytes(zip_bytes(members))
    assert stored_form(file)[:2] == (2, {"dict": [["w", {"tensor": "w", "device": "cuda:7"}]]})
    assert_loads_as_torch(file)


CORPUS = sorted(each for each in (SHARED / "corpus" / "torch").glob("*") if each.suffix != ".jit")


@pytest.mark.filterwarnings("ignore::tensorkeep.RecordWarning")
@pytest.mark.parametrize("original", CORPUS, ids=lambda path: path.name)
def test_real_files_match_torch(file, original):
    """A class that is not installed is a stand-in for torch, and a record for us."""

    class Missing:
        def __init__(self, *_arguments):
            pass

        def __setitem__(self, key, value):
            vars(self)[key] = value

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            is_data = module in ("torch", "torch._utils", "collections", "_codecs")
            is_data |= module.startswith("numpy") or name in ("Parameter", "set")
            return super().find_class(module, name) if is_data else type(name, (Missing,), {})

    def check(actual, expected):
        if isinstance(expected, Missing):
            assert not isinstance(actual, tensorkeep.Record) or actual.class_name.endswith(
                type(expected).__name__
            )
            for name, value in vars(expected).items():
                check(getattr(actual, name), value)
        elif isinstance(expected, dict | list | tuple):
            assert (type(actual), len(actual)) == (type(expected), len(expected))
            pairs = (
                each.items() if isinstance(each, dict) else each for each in (actual, expected)
            )
            for got, wanted in zip(*pairs, strict=True):
                check(got, wanted)
        elif not isinstance(expected, type):
            Comparison().check(actual, expected)

    module = argparse.Namespace(Unpickler=Unpickler, load=pickle.load, __name__="stand_in")
    file.write_bytes(original.read_bytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "_get_restore_location", lambda _: lambda each, _: each)
        expected = torch.load(file, pickle_module=module, weights_only=False)
    for state in both_ways(file):
        check(state, expected)


@st.composite
def views(draw):
    """Several views of one storage."""
    whole = torch.arange(48).to(draw(st.sampled_from([torch.float32, torch.int16, torch.uint8])))
    found = [whole] if draw(st.booleans()) else []
    for _ in range(draw(st.integers(1, 4))):
        shape = draw(st.lists(st.integers(0, 3), max_size=3))
        strides = [draw(st.sampled_from([0, 1, 2, 3, 6])) for _ in shape]
        found.append(whole.as_strided(shape, strides, draw(st.integers(0, 8))))
    return draw(st.permutations(found + found[: draw(st.integers(0, 1))]))


KEYS = st.text("ab.#2", max_size=3) | st.integers() | st.tuples(st.booleans(), st.none())
STATES = st.recursive(
    st.integers() | st.floats() | st.text(st.characters()) | st.binary() | views(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | inner.map(lambda value: [value, value])
        | st.dictionaries(KEYS, inner, max_size=3)
        | st.dictionaries(KEYS, inner, max_size=3).map(collections.OrderedDict)
    ),
    max_leaves=8,
)


@given(STATES, st.sampled_from(LAYOUTS))
def test_any_state_matches_torch_and_save_state(state, layout):
    data, direct = saved(state, *layout), io.BytesIO()
    expected = by_torch(io.BytesIO(data))
    Comparison().check(load_state(io.BytesIO(data)), expected)
    save_state(expected, direct)
    assert stored_form(io.BytesIO(data)) == stored_form(io.BytesIO(direct.getvalue()))


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_run_resumes_bit_for_bit(file, is_zip):
    def begin():
        model = torch.nn.Sequential(
            torch.nn.Linear(4, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1)
        )
        optimizer = torch.optim.AdamW(model.parameters(), betas=(0.8, 0.99))
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])

    def train(model, optimizer, scheduler):
        for _ in range(4):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()
            scheduler.step()
        return [part.state_dict() for part in (model, optimizer, scheduler)]

    parts = begin()
    file.write_bytes(saved([*train(*parts), torch.get_rng_state()], is_zip=is_zip))
    expected = train(*parts)
    for *states, rng in both_ways(file):
        resumed = begin()
        for part, state in zip(resumed, states, strict=True):
            part.load_state_dict(state)
        torch.set_rng_state(rng)
        assert_identical(train(*resumed), expected)


def test_a_structure_too_long_for_a_header_is_a_tensor(file):
    state = {"text": "\1" * 5_400_000, "w": torch.ones(1)}
    torch.save(state, file)
    assert stored_form(file) == (2, {"text": "__structure__"}, ["__structure__", "w"])
    assert_loads_as_torch(file)


# Opening


@pytest.mark.parametrize("is_zip", [True, False])
def test_mapped_tensors_are_private_and_the_rest_are_read(file, is_zip):
    flat = torch.arange(64.0)
    state = {"a": torch.ones(5), "part": flat[16:32], "odd": flat[33:40], "t": torch.eye(3)[:2].T}
    data = saved(state, is_zip=is_zip)
    file.write_bytes(data)
    loaded = _redirect.load(file, mmap=True)
    assert_identical(loaded, state)
    assert all(each.data_ptr() % 16 == 0 for each in loaded.values())
    if is_zip:
        assert [name for name in loaded if mapped_file(loaded[name]) == file] == ["a", "part"]
    loaded["a"] += 1
    assert file.read_bytes() == data
    assert all(mapped_file(each) is None for each in load_state(file).values())


def test_a_deflated_archive_is_read_though_mapping_is_asked_for(file):
    torch.save(plain_state(), file)
    file.write_bytes(zip_bytes(members_of(file), zipfile.ZIP_DEFLATED))
    Comparison().check(_redirect.load(file, mmap=True), by_torch(file))


@pytest.mark.parametrize("kind", ["memory", "file", "gzip"])
@pytest.mark.parametrize("save", [torch.save, _redirect.save], ids=["pickles", "states"])
def test_a_file_object_is_left_after_each_of_its_checkpoints(file, kind, save):
    states = [{"w": torch.ones(3), "b": b"x"}, {"step": 1}, [torch.zeros(2)]]
    written = io.BytesIO()
    for state in states:
        save(state, written, _use_new_zipfile_serialization=False)
    data = b"head" + written.getvalue() + b"tail"
    file.write_bytes(gzip.compress(data) if kind == "gzip" else data)
    opener = {"memory": lambda *_: io.BytesIO(data), "file": open, "gzip": gzip.open}[kind]
    with opener(file, "rb") as stream:
        stream.read(4)
        for state in states:
            assert_identical(load_state(stream), state)
        assert stream.read() == b"tail"


def test_an_open_file_is_read_though_its_name_leads_to_another(file):
    torch.save({"w": torch.ones(3)}, file)
    with file.open("rb") as stream:
        file.unlink()
        torch.save({"w": torch.zeros(3)}, file)
        assert load_state(stream)["w"].tolist() == [1, 1, 1]
    file.write_bytes(file.read_bytes()[:-30])
    with file.open("rb") as stream, pytest.raises(SafetensorError, match=r"old\.pt.*cut off"):
        load_state(stream)


def test_a_url_is_loaded_and_converted(path, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    state = {"w": torch.ones(2), "param_groups": [{"lr": 0.1}]}
    with Web() as server:
        server.files["old.pt"] = saved(state)
        assert_identical(load_state(f"{server.url}/old.pt"), state)
        tensorkeep.convert(f"{server.url}/old.pt", path, keep_structure=True)
    assert_identical(load_state(path), state)


def test_other_formats_and_folders_are_named(file, tmp_path):
    with file.open("wb") as stream:
        np.savez(stream, a=np.ones(1))
    with pytest.raises(SafetensorError, match=r"old\.pt.*format is npz"):
        load_state(file)
    with pytest.raises(IsADirectoryError):
        load_state(tmp_path)
    torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), file)
    with pytest.raises(SafetensorError, match=r"TorchScript.*torch\.jit\.load.*runs its code"):
        load_state(file)


# Converting


def test_a_checkpoint_is_converted_in_place_under_its_own_name(file):
    state = {"state": {0: {"step": torch.tensor(3.0)}}, "param_groups": [{"lr": 0.1}]}
    torch.save(state, file)
    assert "--force" in run_cli("convert", "--keep-structure", file, file).stderr
    assert (
        run_cli("convert", "--keep-structure", file, file, "--force", "--dry-run").returncode == 0
    )
    assert zipfile.is_zipfile(file)
    options = ["--force", "--checksum", "--metadata", "a=b"]
    done = run_cli("convert", "--keep-structure", file, file, *options)
    assert (done.returncode, done.stderr) == (0, "")
    assert_identical(load_state(file, verify=True), state)
    with safetensors.safe_open(file, "pt") as reference:
        assert (reference.get_tensor("state.0.step"), reference.metadata()["a"]) == (3, "b")

    copy = file.with_name("copy.safetensors")
    assert run_cli("convert", "--keep-structure", file, copy).returncode == 0
    assert copy.read_bytes() == file.read_bytes()


def test_a_plain_conversion_mentions_the_option_only_if_it_left_values_out(file, path):
    torch.save({"w": torch.ones(1), "param_groups": [{"lr": 0.1}], "step": 2}, file)
    assert run_cli("convert", file, path).stdout.count("--keep-structure") == 1
    torch.save(torch.nn.Linear(1, 1).state_dict(), file)
    assert "--keep-structure" not in run_cli("convert", file, path, "--force").stdout


@pytest.mark.parametrize(
    "option",
    [
        *("--root a", "--include a", "--exclude a", "--rename a=b", "--tied drop", "--dtype bf16"),
        *("--dtype-for a=f16", "--dequantize", "--quantize fp8", "--max-shard-size 1GB"),
        *("--adapter a", "--variant fp16", "--layout transformers", "--skip-unsupported"),
        "--metadata tensorkeep.state=1",
    ],
)
def test_an_option_that_would_make_the_structure_untrue_is_refused(file, path, option):
    torch.save({"a": torch.ones(1)}, file)
    done = run_cli("convert", "--keep-structure", file, path, *option.split())
    assert done.returncode != 0
    assert option.split()[0] in done.stderr
    assert not path.exists()


def test_what_is_not_one_state_file_is_refused(file, path, tmp_path):
    torch.save({"a": torch.ones(1)}, file)
    tensorkeep.convert(file, path)
    for source, target, cause in [
        (tmp_path, tmp_path / "out", "is a directory"),
        (file, tmp_path, "writes one safetensors file"),
        (file, tmp_path / "a.gguf", "writes one safetensors file"),
        (path, tmp_path / "out", "no structure to keep"),
    ]:
        with pytest.raises(SafetensorError, match=cause):
            tensorkeep.convert(source, target, keep_structure=True)
    with pytest.raises(SafetensorError, match="options of `convert`"):
        tensorkeep.merge([file, file], tmp_path / "out", keep_structure=True)


def test_further_checkpoints_in_a_file_are_reported_and_never_replaced(file, path):
    file.write_bytes(saved({"a": 1}, is_zip=False) * 2)
    assert "after the first checkpoint" in run_cli("convert", "--keep-structure", file, path).stderr
    with pytest.raises(SafetensorError, match="would lose the rest"):
        tensorkeep.convert(file, file, keep_structure=True, force=True)


def test_the_report_names_just_the_classes_that_stay_inert(file, path):
    torch.save([state_objects.Packed(1), pathlib.Path("a"), argparse.Namespace()], file)
    report = json.loads(run_cli("convert", "--keep-structure", file, path, "--json").stdout)
    assert [each["name"] for each in report["left_alone"]] == ["state_objects.Packed"]

    known = {*_state_values.CONSTANTS, *_state_values.builders_for(None)}
    for module in (standard_values, numpy_values):
        known |= {*module.BUILDERS, *module.CONSTANTS}
    # No pickle names torch's layouts so, nor its aliases and its classes for other devices.
    known -= {name for name, value in _state_values.CONSTANTS.items() if str(value) != name}
    known -= {name for name in known if type(_state_values.CONSTANTS.get(name)) is torch.layout}
    known |= {"torch.Size", "torch._utils._rebuild_qtensor", "torch.nn.parameter.Parameter"}
    known.remove("zoneinfo.ZoneInfo._unpickle")
    imports = ["c{}\n{}\n".format(*name.rsplit(".", 1)).encode() for name in sorted(known)]
    file.write_bytes(torch_zip({"all": b"(" + b"".join(imports) + b"l"}))
    done = run_cli("convert", "--keep-structure", file, path, "--json", "--force")
    assert json.loads(done.stdout)["left_alone"] == []


def test_a_conversion_takes_fixed_memory(file, path):
    torch.save({"state": {"exp_avg": torch.zeros(100_000_000)}, "step": 1}, file)
    code = """
        import sys, tensorkeep
        before = peak_memory()
        tensorkeep.convert(sys.argv[1], sys.argv[2], keep_structure=True, durable=False)
        print(peak_memory() - before)
    """
    assert int(run_python(code, file, path)) < 150_000_000
    file.unlink()


# Bad pickles

VECTOR = tensor_opcodes((4,), (1,))
EXPANDED = tensor_opcodes((1 << 20, 1 << 20), (0, 0), key="1")
LONG = text("a" * 100_000)


@pytest.mark.parametrize(
    ("opcodes", "cause", "is_sound"),
    [
        (b"]q\xf0h\xf0a", r"at state\['bad'\]\[0\], a container holds itself", True),
        (b"]" * 100_000 + b"a" * 99_999, "nest more than 64 deep", True),
        (b"cm\nC\n)R" * 500 + VECTOR + b"b" * 500, "nest more than 64 deep", True),
        (b"N" + b"2\x86" * 60, "repeats its containers or strings", True),
        (VECTOR + b"2\x86" * 60, "repeats its containers or strings", True),
        (b"(" + LONG + b"2" * 5000 + b"l", "repeats its containers or strings", True),
        (b"(}(" + b"K\0N" * 9000 + b"u" + b"2" * 9000 + b"l", "repeats its containers", True),
        (b"]q\xf0cm\nC\nh\xf0\x85Rq\xf1a0h\xf1", "among its own arguments", True),
        (b"cm\nC\n}b", "changes the imported 'm.C'", True),
        (b"cm\nC\n)R}b}b", "state twice", True),
        (b"cm\nC\n)Rq\xf0cm\nset\nh\xf0}\x86R0", "by calling a function", True),
        (b"NN\x93", "not a module and a name", True),
        (b"\x82\x01", "not a module and a name", True),
        (EXPANDED.removesuffix(b"tR") + b"}" + text("neg") + b"\x88stR", "--max-bytes", True),
        (tensor_opcodes((5,), (1,)), r"at state\['bad'\].*outside its storage", False),
        (tensor_opcodes((3,), (2**63 - 1,), offset=2), "64 bits", True),
        (tensor_opcodes((2, 2), (1,)), "no valid strides", False),
        (tensor_opcodes((1,), (1,), key="9"), "lacks this member", False),
        (b"X\1\0\0\0\xff", "not UTF-8", False),
        (b"}]\x85Ns", "a key is a list", False),
        (VECTOR.replace(b"cpu", b"c\x1bu"), "no valid device", False),
        (b"cm\nC\nNR", "not a tuple", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_structure_is_refused_with_its_place(file, path, opcodes, cause, is_sound):
    file.write_bytes(torch_zip({"good": VECTOR, "bad": opcodes}, **{"data/1": bytes(16)}))
    with pytest.raises(SafetensorError, match=cause) as raised:
        _native.Catalog.open_state(file, False, False)
    assert "old.pt" in str(raised.value)
    assert hasattr(raised.value, "_is_unsupported") == is_sound
    with pytest.raises(SafetensorError, match=cause):
        tensorkeep.convert(file, path, keep_structure=True)
    assert not path.exists()


def test_backward_hooks_do_not_vanish(file):
    hooked = VECTOR.replace(b"\x89}tR", b"\x88}K\0cm\nhook\nstR")
    file.write_bytes(torch_zip({"w": hooked}))
    assert '"m:hook"' in json.dumps(stored_form(file)[1])
    with pytest.raises(SafetensorError, match="hooks"):
        load_state(file)


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t[5:], lambda t: t.view(2, -1).T])
def test_a_flipped_bit_fails_the_crc(file, path, view):
    values = torch.arange(100.0)
    data = bytearray(saved({"w": view(values)}))
    data[data.index(values[50:54].numpy().tobytes()) + 1] ^= 1
    file.write_bytes(data)
    with pytest.raises(SafetensorError, match="CRC"):
        load_state(file)
    with pytest.raises(SafetensorError, match="CRC"):
        tensorkeep.convert(file, path, keep_structure=True)
    assert not path.exists()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_file_that_is_cut_anywhere_is_refused(is_zip):
    data = saved({"w": torch.ones(9), "args": argparse.Namespace(a=b"x")}, is_zip=is_zip)
    for length in range(0, len(data), 7):
        with pytest.raises(SafetensorError):
            load_state(io.BytesIO(data[:length]))
