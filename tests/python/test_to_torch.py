"""`convert --to-torch`, judged by torch's own loader."""

import argparse
import collections
import contextlib
import copy
import io
import itertools
import json
import os
import pickle
import pickletools
import pkgutil
import random
import signal
import subprocess
import warnings
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._weights_only_unpickler import _get_allowed_globals

import tensorkeep
from remote_support import S3, isolate, use_s3
from state_objects import GENERATORS, OBJECTS, VALUES, Tagged, Tree
from state_support import assert_identical, state_bytes
from support import CLI, DTYPES, GIB, MIB, assert_same, header_of, run_cli, run_python, write_sparse
from tensorkeep import SafetensorError
from tensorkeep.torch import _save_load, load_file, load_state, save, save_file, save_state

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage", "ignore:.*(beta|prototype|deprec)")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def out(tmp_path):
    file = tmp_path / "out.pt"
    yield file
    file.unlink(missing_ok=True)


def convert(source, out, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return tensorkeep.convert(source, out, to_torch=True, force=True, durable=False, **options)


@pytest.fixture(params=["saved state", "pickle"])
def through(request, tmp_path, out):
    """Saves a state in either way, converts it, and returns the report."""

    def run(state, **options):
        (_save_load.save if request.param == "saved state" else torch.save)(state, tmp_path / "in")
        return convert(tmp_path / "in", out, **options)

    return run


def load(file, **options):
    return torch.load(file, weights_only=True, **options)


def imports_of(file):
    with zipfile.ZipFile(file) as archive:
        opcodes = pickletools.genops(archive.read("archive/data.pkl"))
        return {argument for opcode, argument, _ in opcodes if opcode.name == "GLOBAL"}


@pytest.mark.parametrize("mmap", [False, True])
def test_what_torch_takes_comes_back_exactly(through, out, mmap):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    edges = [
        sign * (2**bits + by)
        for bits in (7, 8, 31, 53, 63, 64, 2000)
        for by in (-1, 0, 1)
        for sign in (1, -1)
    ]
    state = {
        "model": model.state_dict(),
        "parameters": [model[0].weight, torch.nn.Parameter(torch.ones(2), False)],
        "tensors": [torch.ones(2, requires_grad=True), torch.tensor(3), torch.ones(0, 3)],
        "dtypes": [torch.arange(4.0).to(getattr(torch, name)) for name in DTYPES.values()],
        "packed": torch.arange(6, dtype=torch.uint8).view(2, 3).view(torch.float4_e2m1fn_x2),
        "wide": torch.tensor([1j, 2], dtype=torch.complex128),
        "numbers": [None, True, False, *edges, -0.0, float("nan"), float("-inf"), 1 - 2j],
        "texts": ["", "é\n", "\udc80", b"", bytes(range(256)), bytearray(b"\xff")],
        (1, "key"): (torch.Size([2, 3]), collections.Counter("aab"), {1, (2, 3)}, set(), (), []),
        "many": [torch.tensor(index) for index in range(300)] * 2,
        **{name: VALUES[name] for name in ("torch dtypes", "devices", "layout", "attribute")},
    }
    report = through(state)
    assert (report.changed, report.skipped, report.left_alone) == ([], {}, [])
    loaded = load(out, mmap=mmap)
    assert_identical(loaded, state)
    assert all(loaded["many"][at] is loaded["many"][300 + at] for at in range(300))
    assert zipfile.ZipFile(out).testzip() is None


def test_ties_views_and_strides_are_kept(through, out):
    grid = torch.rand(4, 6)
    image = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    state = {
        **{"grid": grid, "same": grid, "tied": grid.detach(), "turned": grid.T},
        **{"part": grid[1:, ::2], "wide": grid[0].expand(3, 6)},
        **{"image": image, "plane": image[1, 2], "column-major": torch.rand(3, 5).T},
    }
    through(state)
    loaded = load(out)
    assert_identical(loaded, state)
    assert loaded["same"] is loaded["grid"] is not loaded["tied"]
    for name, tensor in state.items():
        assert loaded[name].stride() == tensor.stride()
        assert loaded[name].storage_offset() == tensor.storage_offset()
    assert len({each.untyped_storage().data_ptr() for each in loaded.values()}) == 3


def test_a_view_of_another_dtype_shares_its_memory(path, out):
    grid = torch.rand(4, 6)
    state = [grid.view(torch.int16)[1:], grid]
    save_state(state, path)
    convert(path, out)
    loaded = load(out)
    assert_identical(loaded, state)
    assert loaded[0].data_ptr() == loaded[1][1].data_ptr()


def test_unusual_tensors_are_kept(through, out):
    noted, parameter = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    noted.note, parameter.note = "a", Path("b")
    sparse = torch.eye(3).to_sparse()
    sparse.note = 1
    state = {
        "sparse": [sparse, torch.eye(3).to_sparse_csr()],
        "quantized": [
            torch.quantize_per_tensor(torch.rand(5), 0.1, 3, torch.quint8),
            torch.quantize_per_channel(
                torch.rand(2, 3), torch.rand(2), torch.arange(2), 0, torch.qint8
            ),
        ],
        "meta": torch.empty(2, 3, device="meta"),
        "noted": [noted, parameter, noted],
        "subclass": torch.ones(2).as_subclass(Tagged),
    }
    report = through(state)
    loaded = load(out)
    for got, wanted in zip(loaded["sparse"], state["sparse"], strict=True):
        assert (got.layout, got.to_dense().tolist()) == (wanted.layout, torch.eye(3).tolist())
    assert all(map(torch.equal, loaded["quantized"], state["quantized"]))
    assert (loaded["meta"].is_meta, loaded["meta"].shape) == (True, (2, 3))
    assert [each.note for each in (*loaded["noted"], loaded["sparse"][0])] == ["a", "b", "a", 1]
    assert loaded["noted"][0] is loaded["noted"][2]
    assert type(loaded["noted"][1]) is torch.nn.Parameter
    assert_identical(loaded["subclass"], torch.ones(2))
    assert [note.name.split(".")[0] for note in report.changed] == ["noted", "subclass"]


def test_a_tensors_device_is_kept(path, out):
    node = {"tensor": "w", "device": "cuda:1"}
    path.write_bytes(state_bytes(node, save({"w": torch.ones(2)})).getvalue())
    convert(path, out)
    seen = []
    assert load(out, map_location=lambda storage, at: seen.append(at) or storage).sum() == 2
    assert seen == ["cuda:1"]


# NumPy's dates and records are refused.
CONVERTIBLE = VALUES | {
    name: [each for each in VALUES[name] if each.dtype.kind not in "MV"]
    for name in ("arrays", "array classes", "scalars")
}
PLAIN = {
    "enum": "slow",
    "flags": 3,
    "enum key": {"fast": 1},
    "named tuple": (3, torch.ones(2)),
    "dataclass": {"name": "run", "mode": "fast", "folder": "/data"},
    "slots": {"rate": 0.5},
    "dict subclass": {"a": 1},
    "list subclass": [1, 2],
    "own state": "ff",
    "class": "state_objects.Config",
    "path": "/data/é run",
    "pure path": "C:\\runs\\1",
    "path key": {"a": 1, (1,): 2, (torch.int8, None): 3},
    "version": str(torch.__version__),
    "sets": [set(), {"b", "a"}, {1, (2, 3)}, {1.5}],
    "defaultdict": {"a": [torch.ones(1)]},
    "deque": [[1, torch.ones(1)], []],
    "range": [[0, 1, 2], (2**70, 0, -7), (1, None, 2), bytearray(b"\xff\0")],
    "dates": [*(each.isoformat() for each in VALUES["dates"][:4]), -86397.999997],
    "namespace": {"rate": 0.1, "inner": {"path": "."}},
}


def test_other_values_become_plain_ones_and_each_is_reported(through, out):
    generators = {name: make() for name, (make, _) in GENERATORS.items()}
    state = OBJECTS | CONVERTIBLE | generators
    report = through(state)
    loaded = load(out)
    assert loaded.keys() == state.keys()
    for name, plain in PLAIN.items():
        assert_identical(loaded[name], plain)
    assert loaded["numbers"][::2] == ["1.10", str(VALUES["numbers"][2])]
    assert [np.dtype(code) for code in loaded["numpy dtypes"][:5]] == VALUES["numpy dtypes"][:5]
    unchanged = {"torch dtypes", "devices", "layout", "attribute"}
    assert {note.name.split(".")[0] for note in report.changed} == state.keys() - unchanged
    assert ("dataclass.folder", "pathlib.PosixPath is now text") in report.changed


def test_numpy_values_become_tensors_and_numbers(path, out):
    scalars = [np.int8(-3), np.uint8(200), np.int64(-(2**63)), np.uint64(2**64 - 1), np.uint64(5)]
    scalars += [np.True_, np.float16(1.5), np.float64(0.1), np.complex64(1j), np.int32(-70000)]
    array = np.arange(6, dtype="u4").reshape(2, 3)
    save_state([scalars, array, ml_dtypes.bfloat16(2), 1 << 4000], path)
    report = convert(path, out)
    expected = [[each.item() for each in scalars], torch.from_numpy(array), 2.0, f"{1 << 4000:x}"]
    assert_identical(load(out), expected)
    assert report.changed[0] == ("*.*", "a NumPy scalar is now a number (10 times)")


@pytest.mark.parametrize("protocol", [2, 5])
def test_arrays_of_other_classes_and_dtypes_keep_their_values(protocol, path, out):
    grid = np.arange(24.0).reshape(2, 3, 4)
    numbers = [
        grid[0].view(np.matrix),
        grid[0].T.astype("u2").view(np.matrix),
        grid[0].astype(ml_dtypes.bfloat16).view(np.matrix),
        grid * 1j,
        (grid * 1j).T,
        (grid * 1j).transpose(1, 0, 2),
        np.zeros((0, 2), "c16"),
        grid.astype(np.dtype("f4", metadata={"a": 1})),
    ]
    others = [
        np.array([["a", "b\0c", "\udc80"], ["", "é€", "𝄞"]]).T,
        np.array([b"a", b"\xff\0b"]),
        np.array([[None, "a"], [1.5, {2: 3}]], object).T,
        np.zeros((2, 0), "U1"),
        *(np.str_("é"), np.str_(""), np.bytes_(b"a"), np.complex128(1 - 2j)),
    ]
    path.write_bytes(pickle.dumps([numbers, others, {np.str_("key"): 1}], protocol))
    report = convert(path, out)
    loaded = load(out)
    for got, wanted in zip(loaded[0], numbers, strict=True):
        assert (str(got.dtype), got.shape) == (f"torch.{wanted.dtype.name}", wanted.shape)
        assert got.tolist() == wanted.tolist()
    assert_identical(loaded[1:], [[each.tolist() for each in others], {"key": 1}])
    assert not any("tuple" in note.reason for note in report.changed)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.ma.masked_array([1.0, 2.0], [0, 1]), "a masked NumPy array"),
        (np.array(["2026"], "M8[D]"), "a NumPy array of the dtype 'M8'"),
        (np.datetime64("2026"), "a NumPy scalar of the dtype 'M8'"),
        (np.zeros(1, [("a", "f4")]), "a NumPy array of records"),
        (np.ones(1, ">c16"), "a NumPy array of the dtype '>c16'"),
    ],
)
def test_an_array_with_no_plain_value_is_refused_by_name(value, cause, path, out):
    torch.save({"odd": value}, path)
    with pytest.raises(SafetensorError, match=f"'odd'.*{cause}. Add --keep-classes"):
        convert(path, out)
    convert(path, out, keep_classes=True)
    assert torch.load(out, weights_only=False)["odd"].tolist() == value.tolist()


def test_arrays_of_jax_are_tensors(path, out, tmp_path):
    jnp = pytest.importorskip("jax.numpy")
    flax = pytest.importorskip("tensorkeep.flax")
    state = {
        "w": jnp.arange(4.0).reshape(2, 2),
        "b": jnp.ones(2, "bfloat16"),
        "s": jnp.asarray(2.0),
    }
    path.write_bytes(pickle.dumps(state))
    expected = tensorkeep.open(path, "pt").load()
    assert convert(path, out).changed == []
    assert_same(load(out), expected)
    tensorkeep.convert(path, kept := tmp_path / "kept.safetensors", keep_structure=True)
    assert_same(load_file(kept), expected)
    for loaded in map(flax.load_state, (path, kept)):
        assert repr(loaded) == repr(state)


def test_cycles_are_cut_and_shared_objects_stay_shared(through, out):
    root, shared = Tree(), argparse.Namespace(a=1)
    Tree(root)
    report = through([root, shared, shared])
    tree, first, second = load(out)
    assert tree == {"parent": None, "children": [{"parent": None, "children": []}]}
    assert first is second
    assert "0.children.0.parent" in dict(report.changed)


def test_an_omegaconf_config_becomes_its_content(through, out):
    omegaconf = pytest.importorskip("omegaconf")
    content = {"rate": 0.1, "layers": [1, {"name": "${rate}"}], "none": None}
    report = through({"config": omegaconf.OmegaConf.create(content)})
    assert load(out) == {"config": content}
    assert len(report.changed) == 1


def test_keys_that_would_become_equal_are_refused(through, out):
    with pytest.raises(SafetensorError, match=r"'runs\.a'.*same plain value. Add --keep-classes"):
        through({"runs": {"a": 1, Path("a"): 2}})
    assert not out.exists()


def test_training_resumes_in_plain_torch_from_a_trainers_files(through, out):
    def start():
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 2)
        optimizer = torch.optim.AdamW(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda at: 0.9**at)

    def train(model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            (model(torch.rand(3)).sum() * np.random.randn() * random.random()).backward()
            optimizer.step()
            scheduler.step()
        return model.state_dict()

    def converted(state):
        through(state)
        return load(out)

    train(*(first := start()))
    states = [converted(each.state_dict()) for each in first]
    generators = converted([random.getstate(), np.random.get_state(), torch.get_rng_state()])
    expected = train(*first)
    for part, state in zip(second := start(), states, strict=True):
        part.load_state_dict(state)
    random.setstate(generators[0])
    np.random.set_state(generators[1])
    torch.set_rng_state(generators[2])
    assert_identical(train(*second), expected)


def test_keep_classes_gives_every_value_back(through, out):
    arrays = [np.arange(6, dtype="u4").reshape(2, 3), np.float32(2), np.ones(2, ml_dtypes.bfloat16)]
    root = Tree()
    Tree(root)
    state = {**OBJECTS, **VALUES, "numpy": arrays, "huge": -(1 << 4000)}
    generators = {name: make() for name, (make, _) in GENERATORS.items()}
    report = through(
        [state, generators, root, torch.ones(2).as_subclass(Tagged)], keep_classes=True
    )
    loaded = torch.load(out, weights_only=False)
    assert_identical(loaded[0], state)
    assert all(draw(loaded[1][name]) == draw(make()) for name, (make, draw) in GENERATORS.items())
    assert loaded[2].children[0].parent is loaded[2]
    assert type(loaded[3]) is Tagged
    assert report.changed == []
    full = [note.reason for note in report.left_alone if note.name == "weights_only"]
    assert any("state_objects.Settings" in reason for reason in full)


def test_the_names_in_the_report_are_enough_for_add_safe_globals(through, out):
    state = {name: VALUES[name] for name in ("path", "defaultdict", "deque", "dates", "namespace")}
    state |= {name: OBJECTS[name] for name in ("enum", "dataclass", "named tuple", "slots")}
    state["numpy"] = [np.arange(3, dtype="u4"), np.float32(2)]
    report = through(state, keep_classes=True)
    notes = dict(report.left_alone)
    names = notes.pop("add_safe_globals").split(" needs ")[1].split(", ")
    with pytest.raises(pickle.UnpicklingError):
        load(out)
    with torch.serialization.safe_globals([pkgutil.resolve_name(name) for name in names]):
        assert_identical(load(out), state)
    assert {f"state_objects.{name}" for name in ("Mode", "Config", "Moments")} < notes.keys()
    assert "pathlib.PosixPath" not in notes


def call(name, *arguments, **fields):
    return {"instance": name, "args": list(arguments), **fields}


def test_keys_are_equal_as_they_are_in_python(path, out):
    nodes = {
        "1": 1,
        "1.0": 1.0,
        "True": True,
        "1+0j": {"complex": [1.0, 0.0]},
        "1+1j": {"complex": [1.0, 1.0]},
        "'1'": "1",
        "1.5": 1.5,
        "0": 0,
        "-0.0": -0.0,
        "255": 255,
        "-1": -1,
        "-1.0": -1.0,
        "2**70": {"int": f"{2**70:x}"},
        "2**70+1": {"int": f"{2**70 + 1:x}"},
        "2.0**70": 2.0**70,
        "float('nan')": {"float": "7ff8000000000000"},
        "(1,)": {"tuple": [1]},
        "(True,)": {"tuple": [True]},
        "torch.Size([1])": {"size": [1]},
        "((1,),)": {"tuple": [{"tuple": [1]}]},
        "()": {"tuple": []},
        "torch.Size()": {"size": []},
    }
    for one, other in itertools.combinations_with_replacement(nodes, 2):
        keys = [call("a:Enum", nodes[one]), nodes[other]]
        for node in ({"dict": [[key, 0] for key in keys]}, call("builtins:set", keys)):
            path.write_bytes(state_bytes(node).getvalue())
            if eval(one) == eval(other):
                with pytest.raises(SafetensorError, match="same plain value"):
                    convert(path, out)
            else:
                convert(path, out)
                assert len(load(out)) == 2


def test_tensors_stay_keys(through, out):
    first, second = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    through([first, {first: 1, second: 2, (first, 1): 3, (second, 1): 4}])
    first, table = load(out)
    assert (table[first], table[first, 1], len(table)) == (1, 3, 4)


def test_a_long_range_gives_its_bounds(through, out):
    report = through([range(10**7)])
    assert load(out) == [(0, 10**7, 1)]
    assert "its start, stop and step" in report.changed[0].reason


@pytest.mark.parametrize(
    "mention",
    [
        {"dict": [[{"same": 0}, []]]},
        call("datetime:time", {"bytes": "w"}, {"same": 0}),
        call("collections:deque", {"same": 0}),
        call("uuid:UUID", state={"same": 0}),
        call("numpy._core.multiarray:scalar", {"same": 0}),
    ],
)
def test_many_mentions_of_a_large_instance_take_little_work(mention, path, out):
    resource = pytest.importorskip("resource", reason="needs POSIX's limits on resources")
    large = call("collections:defaultdict", *[0] * 240_000, id=0, items=[0] * 240_000)
    stored = save({"w": torch.zeros(6, dtype=torch.uint8)})
    path.write_bytes(state_bytes([large, *[mention] * 60_000], stored).getvalue())

    def limit_work():
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    assert run_cli("inspect", path, preexec_fn=limit_work).returncode == 0
    assert run_cli("convert", path, out, "--to-torch", preexec_fn=limit_work).returncode in (0, 1)


def test_a_name_from_the_file_is_imported_only_with_keep_classes(path, out, tmp_path):
    command = f"touch {tmp_path / 'marker'}"
    system = {"global": "os:system"}
    nodes = [
        call("os:system", command),
        call("torch._tensor:_rebuild_from_type_v2", system, system, {"tuple": [command]}, None),
        call("torch.storage:_load_from_bytes", "x"),
        call("_codecs:encode", "a", "idna"),
        call("builtins:bytearray", 10**12),
        call("builtins:range", 0, 10**12, 1),
        {"instance": "os:system", "data": {"tensor": "w"}},
        {"global": "torch:load"},
    ]
    path.write_bytes(state_bytes(nodes, save({"w": torch.ones(1)})).getvalue())
    convert(path, out)
    assert load(out)[0] == command
    assert imports_of(out) == {
        "torch._utils _rebuild_tensor_v2",
        "torch FloatStorage",
        "collections OrderedDict",
    }
    done = run_cli("convert", path, out, "--to-torch", "--keep-classes", "--force")
    assert "os.system: the output imports this, and it is not known to be harmless" in done.stderr
    assert not (tmp_path / "marker").exists()


def test_a_name_cannot_carry_opcodes(path, out):
    path.write_bytes(state_bytes({"global": "torch:Size\ncos\nsystem"}).getvalue())
    with pytest.raises(SafetensorError, match="a pickle cannot import"):
        convert(path, out, keep_classes=True)


def view(**fields):
    whole = {"dtype": "F32", "shape": [2], "strides": [1], "offset": 0}
    return {"tensor": "w", "view": whole | fields}


def doubling_keys():
    levels = [call("a:B", "x" * 1000, id=0)]
    levels += [call("a:B", {"same": at}, {"same": at}, id=at + 1) for at in range(60)]
    return [levels, {"dict": [[{"same": 60}, 1]]}]


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ({"tensor": "absent"}, "which the file lacks"),
        ({"tensor": "w", "colour": 1}, "wrong field, 'colour'"),
        ({"tensor": 3}, "wrong field"),
        ({"unheard": 1}, "no known kind"),
        ({"tensor": "w", "strides": [1, 1]}, "gaps or overlap"),
        ([{"tensor": "w"}, {"tensor": "w", "strides": [1, 2]}], "different strides"),
        ([{"tensor": "w", "object": 1}, view() | {"object": 1}], "one object"),
        ({"tensor": "w", "device": "a\nb"}, "its device"),
        (view(offset=5), "past its end"),
        (view(shape=[1 << 62], strides=[1 << 62]), "64 bits"),
        (view(strides=[-1]), "whole numbers"),
        (view(dtype="I32") | {"requires_grad": True}, "cannot require a gradient"),
        ({"bytes": "w"}, "not bytes"),
        ({"numpy_scalar": "w"}, "not a scalar"),
        ({"dict": [["a", 1], ["a", 2]]}, "key twice"),
        ({"dict": [[[1], 2]]}, "a key is a list"),
        ({"dict": [[1]]}, "a key and a value"),
        ({"int": "xyz"}, "hexadecimal"),
        ({"str": "ff"}, "not UTF-8"),
        ({"complex": [1.0]}, "two floats"),
        ({"size": ["a"]}, "integers"),
        ({"global": "nameless"}, "a module, a colon"),
        ({"same": 1}, "no instance"),
        (call("a:B", {"same": 1}, id=1), "no instance"),
        (call("a:B", 1, names=["a", "b"]), "one text for each"),
        ([{"text": "w"}], "no known kind"),
        (json.loads("[" * 65 + "]" * 65), "more than 64 deep"),
        (doubling_keys(), "keys of its dicts are too large"),
    ],
)
def test_a_malformed_structure_is_refused(node, cause, path, out):
    path.write_bytes(state_bytes(node, save({"w": torch.ones(2, 3)})).getvalue())
    done = run_cli("convert", path, out, "--to-torch")
    assert done.returncode == 1
    assert cause in done.stderr
    assert path.name in done.stderr
    assert not out.exists()


def slots_in(node):
    if isinstance(node, list | dict):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots_in(node[key])


def test_a_shuffled_structure_is_refused_or_imports_only_what_torch_allows(path, out):
    grid = torch.rand(3, 4).T
    _save_load.save([OBJECTS, CONVERTIBLE, grid, grid[1:], grid.to_sparse()], path)
    file, chance, written = path.read_bytes(), random.Random(0), 0
    allowed = {" ".join(name.rsplit(".", 1)) for name in _get_allowed_globals()}
    for _ in range(300):
        root = json.loads(header_of(file)["__metadata__"]["tensorkeep.state"])
        slots = list(slots_in(root))
        for (node, key), (other, its_key) in (chance.sample(slots, 2) for _ in range(2)):
            node[key] = copy.deepcopy(other[its_key])
        path.write_bytes(state_bytes(root, file).getvalue())
        with contextlib.suppress(SafetensorError):
            tensorkeep.open(path)
            convert(path, out)
            assert imports_of(out) <= allowed
            written += 1
    assert 0 < written < 300


def test_a_structure_in_a_tensor_is_read_and_stray_tensors_are_reported(path, out):
    text = torch.tensor(list(b'[1,{"tensor":"w"}]'), dtype=torch.uint8)
    tensors = {"text": text, "w": torch.ones(1), "stray": torch.ones(1)}
    path.write_bytes(state_bytes({"text": "text"}, save(tensors)).getvalue())
    assert list(convert(path, out).skipped) == ["stray"]
    assert_identical(load(out), [1, torch.ones(1)])


@pytest.mark.parametrize("writer", [torch.save, save_state])
def test_options_give_a_flat_dict_whose_ties_stay(writer, path, out):
    weight = torch.rand(4, 4)
    writer({"model": {"a": weight, "b": weight.detach(), "c": weight[1]}, "step": 3}, path)
    report = convert(path, out, root="model", dtype="bfloat16", rename={"b": "head"})
    loaded = load(out)
    assert_same(
        loaded, {"a": weight.bfloat16(), "head": weight.bfloat16(), "c": weight[1].bfloat16()}
    )
    assert loaded["a"].data_ptr() == loaded["head"].data_ptr()
    assert "flat dict" in dict(report.changed)["--root"]
    assert "model.b" in convert(path, out, tied="drop").skipped
    assert load(out).keys() == {"model.a", "model.c"}


@pytest.mark.parametrize("writer", [torch.save, save_state])
def test_a_dtype_for_one_tied_name_leaves_the_others_and_the_order(writer, path, out):
    weight = torch.rand(4, 4)
    state = {"embed": weight, "head": weight, "same": weight, "head2": weight, "z": torch.ones(1)}
    writer(state, path)
    report = convert(path, out, dtype_for={"head*": "bfloat16"})
    loaded = load(out)
    assert_same(loaded, state | {"head": weight.bfloat16(), "head2": weight.bfloat16()})
    assert list(loaded) == [each.name for each in report.tensors]
    assert writer is save_state or list(loaded) == list(state)
    assert len({each.data_ptr() for each in loaded.values()}) == 3
    assert report.nbytes == 64 + 32 + 4


def test_views_that_stop_sharing_are_warned_of(path, out):
    line = torch.arange(10.0)
    torch.save({"left": line[:6], "right": line[4:]}, path)
    (note,) = convert(path, out).left_alone
    assert (note.name, "shared memory with 'left'" in note.reason) == ("right", True)
    torch.save({"left": line[:5], "right": line[5:]}, path)
    assert convert(path, out).left_alone == []


def test_sliding_windows_stay_views_of_their_storage(path, out):
    line = torch.arange(300_000.0)
    state = [line[9:].unfold(0, 1024, 1), line[5:20], torch.ones(1).expand(10**6)]
    torch.save(state, path)
    assert convert(path, out).left_alone == []
    assert out.stat().st_size < 2 * MIB
    for loaded in (load(out), load_state(path)):
        assert [each.stride() for each in loaded] == [each.stride() for each in state]
        assert all(map(torch.equal, loaded, state))
        assert loaded[0].data_ptr() == loaded[1][4:].data_ptr()


@pytest.mark.parametrize("option", ["--to-torch", "--keep-structure"])
@pytest.mark.parametrize(
    "file",
    [
        "dtensors/placements/model_world_size_4_rank_1.pt",
        "deepspeed/stage1-1rank/global_step2/zero_pp_rank_0_mp_rank_00_optim_states.pt",
        "deepspeed/stage1-1rank/global_step2/mp_rank_00_model_states.pt",
        "deepspeed/stage3-bf16/global_step2/zero_pp_rank_0_mp_rank_00_model_states.pt",
    ],
)
def test_one_ranks_file_is_warned_of(file, option, out):
    done = run_cli("convert", FIXTURES / file, out, option)
    assert (done.returncode, done.stderr.count("name the folder")) == (0, 1), done.stderr


def test_a_folder_gives_a_state_dict_and_says_what_stays_behind(tmp_path, out):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("{}")
    tensors = {"a": torch.rand(3), "b": torch.full((2,), 1e6)}
    save_file(tensors, folder / "model.safetensors", {"format": "pt", "head": "a", "note": "x"})
    assert convert(folder, out).skipped.keys() == {"note", "(other files)"}
    assert_same(load(out), tensors | {"head": tensors["a"]})
    assert [each.overflowed for each in convert(folder, out, dtype="float16").tensors] == [0, 2]


def test_a_quantized_model_can_be_decoded(out):
    folder = FIXTURES / "quantized" / "gptq-4"
    assert "--dequantize" in convert(folder, out).left_alone[0].reason
    convert(folder, out, dequantize=True)
    assert_same(load(out), tensorkeep.open(folder, "pt", dequantize=True).load())


def test_torchscript_gives_its_tensors(path, out):
    model = torch.nn.Linear(2, 2)
    torch.jit.save(torch.jit.script(model), path)
    convert(path, out)
    assert_same(load(out), dict(model.state_dict()))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("out.pt --quantize fp8", "cannot take --quantize"),
        ("out.pt --max-shard-size 1GB", "cannot take --max-shard-size"),
        ("out.pt --checksum", "cannot take --checksum"),
        ("out.pt --metadata a=b", "cannot take --metadata"),
        ("out.pt --dtype f16 --keep-classes", "both --dtype and --keep-classes"),
        ("out.pt --root a --keep-structure", "both --root and --keep-structure"),
        ("out.safetensors", "a name such as checkpoint.pt"),
        ("out.gguf", "a name such as checkpoint.pt"),
        ("out/", "a name such as checkpoint.pt"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, cause, path):
    save_state({"a": torch.ones(1)}, path)
    done = run_cli("convert", path, *arguments.split(), "--to-torch", cwd=path.parent)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert os.listdir(path.parent) == [path.name]


def test_a_dry_run_writes_nothing_and_only_force_replaces(tmp_path, out):
    save_state({"a": Path("b")}, source := tmp_path / "state.pt")
    assert "is now text" in run_cli("convert", source, out, "--to-torch", "--dry-run").stdout
    assert not out.exists()
    assert "--force" in run_cli("convert", source, source, "--to-torch").stderr
    assert run_cli("convert", source, source, "--to-torch", "--force").returncode == 0
    assert load(source) == {"a": "b"}


def large_state():
    sizes = [3_000_001, 5, 0, 1_048_000, 2_500_000, *range(200, 900)]
    return {"flat": [torch.rand(size) for size in sizes], "turned": torch.rand(1500, 1100).T}


def test_every_destination_gets_the_same_aligned_file(path, out, monkeypatch, tmp_path):
    save_state(state := large_state(), path)
    assert run_cli("convert", path, out, "--to-torch", "--threads", "8").returncode == 0
    assert zipfile.ZipFile(out).testzip() is None
    loaded = load(out, mmap=True)
    assert_identical(loaded, state)
    assert all(each.data_ptr() % 64 == 0 for each in loaded["flat"])
    content = out.read_bytes()
    for member in zipfile.ZipFile(out).infolist():
        assert (
            b"PK\7\x08" + member.CRC.to_bytes(4, "little")
            in content[member.header_offset :][: member.file_size + 200]
        )

    command = [CLI, "convert", path, "/dev/stdout", "--to-torch"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == content
    isolate(monkeypatch, tmp_path)
    with S3() as server:
        use_s3(server, monkeypatch)
        server.files["bucket/in.pt"] = path.read_bytes()
        convert("s3://bucket/in.pt", "s3://bucket/out.pt")
        assert server.files["bucket/out.pt"] == content


@pytest.mark.parametrize("fault", ["full disk", "damaged input"])
def test_a_failure_part_way_leaves_the_old_file(fault, path, out):
    resource = pytest.importorskip("resource", reason="needs POSIX's limits on resources")
    save_state(large_state(), path, checksum=True)
    out.write_bytes(b"old")
    limit = 10 * MIB if fault == "full disk" else GIB
    if fault == "damaged input":
        with path.open("r+b") as file:
            file.seek(-100, io.SEEK_END)
            file.write(b"damage")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    done = run_cli("convert", path, out, "--to-torch", "--force", preexec_fn=limit_files)
    assert done.returncode == 1
    assert (out.name if fault == "full disk" else path.name) in done.stderr
    assert out.read_bytes() == b"old"
    assert set(path.parent.iterdir()) == {path, out}


@pytest.mark.slow
def test_a_file_above_4_gib_loads_and_takes_little_memory(path, out):
    start = write_sparse(path, {"huge": (4 * GIB + 5,), "last": (3,)})
    with path.open("r+b") as file:
        file.seek(start + 4 * GIB + 4)
        file.write(bytes([1, 2, 3, 4]))
    code = """
        import sys, tensorkeep
        tensorkeep.convert(*sys.argv[1:], to_torch=True)
        print(peak_memory())
        """
    assert int(run_python(code, path, out)) < 200 * MIB
    loaded = load(out, mmap=True)
    assert (loaded["huge"][-2:].tolist(), loaded["last"].tolist()) == ([0, 1], [2, 3, 4])
    assert zipfile.ZipFile(out).testzip() is None
    assert run_cli("verify", out).returncode == 0
