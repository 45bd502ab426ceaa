"""The values of version 2: known types, registered classes and inert records."""

import copy
import functools
import io
import json
import pathlib
import re
import sys
import warnings
import zoneinfo
from datetime import datetime

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import state_objects
import tensorkeep
from state_objects import CLASSES, GENERATORS, OBJECTS, VALUES, Config, Mode, Moments, Tree
from state_support import assert_identical, places, state_bytes
from support import header_of, run_python
from tensorkeep import Record, RecordWarning, SafetensorError
from tensorkeep._state import classes
from tensorkeep.torch import load_state, save_state

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.RecordWarning")


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(classes, "_by_name", {})
    monkeypatch.setattr(classes, "_names", [])


def saved(state, save=save_state):
    file = io.BytesIO()
    save(state, file)
    return io.BytesIO(file.getvalue())


def records_of(file):
    with pytest.warns(RecordWarning):
        return load_state(file)


WRITERS = {
    "state": save_state,
    **{f"pickle {n}": functools.partial(torch.save, pickle_protocol=n) for n in (1, 2, 5)},
}


@pytest.fixture(params=WRITERS)
def write(request):
    return WRITERS[request.param]


@pytest.mark.parametrize("case", VALUES)
def test_a_known_value_comes_back_with_no_registration(case, write):
    assert_identical(load_state(saved(VALUES[case], write)), VALUES[case])


@pytest.mark.parametrize("case", GENERATORS)
def test_a_generator_goes_on_where_it_was(case, write):
    make, draw = GENERATORS[case]
    generator = make()
    draw(generator)
    loaded = load_state(saved(generator, write))
    assert type(loaded) is type(generator)
    assert draw(loaded) == draw(generator)


@pytest.mark.skipif(not hasattr(torch.Generator, "__setstate__"), reason="torch cannot pickle it")
def test_a_generator_of_torch_goes_on_where_it_was(write):
    generator = torch.Generator().manual_seed(7)
    torch.rand(3, generator=generator)
    loaded = load_state(saved(generator, write))
    assert torch.equal(torch.rand(3, generator=loaded), torch.rand(3, generator=generator))
    assert loaded.initial_seed() == 7


@pytest.mark.skipif("Europe/Oslo" not in zoneinfo.available_timezones(), reason="no time zones")
def test_a_date_keeps_its_named_zone(write):
    moment = datetime(2026, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))
    assert load_state(saved(moment, write)).tzinfo is moment.tzinfo


def test_masked_and_mapped_arrays_and_lazy_parameters_come_back(write, tmp_path):
    mapped = np.memmap(tmp_path / "values", np.int32, "w+", shape=4)[1:]
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]], fill_value=7).T
    state = load_state(saved([mapped, masked], write))
    assert_identical(state[0], np.zeros(3, np.int32))
    assert state[1].filled().tolist() == [[1, 3], [7, 4]]
    lazy = load_state(saved(torch.nn.LazyLinear(1).weight, torch.save))
    assert type(lazy) is torch.nn.UninitializedParameter


def test_a_record_is_never_taken_to_differ_from_what_it_stands_for(write):
    mode, kind = records_of(saved([Mode.FAST, Config], write))
    for record, real in ((mode, Mode.FAST), (mode, Mode.SLOW), (mode, "fast"), (kind, Config)):
        with pytest.raises(TypeError, match=r"cannot be compared.*--allow"):
            _ = real == record
    assert mode not in (None, "slow", kind)


def test_version_2_is_written_only_for_what_needs_it():
    def version(state):
        return header_of(saved(state).read())["__metadata__"]["tensorkeep.state.version"]

    assert version({"a": [torch.ones(1), np.ones(1), b"", 1j, torch.Size([1])]}) == "1"
    assert {version(value) for value in [*VALUES.values(), *OBJECTS.values()]} == {"2"}


def test_a_set_of_names_gives_the_same_bytes_in_every_process():
    program = """
        import hashlib, io, tensorkeep.torch
        tensorkeep.torch.save_state(set("abcdefgh"), file := io.BytesIO())
        print(hashlib.sha256(file.getvalue()).hexdigest())
    """
    assert run_python(program) == run_python(program)


@pytest.mark.parametrize("case", OBJECTS)
def test_a_registered_class_is_rebuilt(case, write):
    if case == "slots" and write is WRITERS["pickle 1"]:
        pytest.skip("protocol 1 has no slots")
    tensorkeep.register_classes(*CLASSES)
    assert_identical(load_state(saved(OBJECTS[case], write)), OBJECTS[case])


@pytest.mark.parametrize("case", OBJECTS)
def test_a_record_is_saved_as_it_was_read(case):
    file = saved(OBJECTS[case])
    assert saved(copy.deepcopy(records_of(file))).read() == file.getvalue()


def test_a_record_has_its_name_and_fields_and_says_how_to_get_the_real_one(write):
    with pytest.warns(RecordWarning, match=r"state_objects\.Config.*register_classes") as caught:
        record = load_state(saved(OBJECTS["dataclass"], write))
    assert [each.filename for each in caught] == [__file__]
    assert (type(record), record.class_name) == (Record, "state_objects.Config")
    assert list(record.fields) == ["name", "mode", "folder"]
    assert (record.name, record["folder"]) == ("run", pathlib.Path("/data"))
    assert record.mode.class_name == "state_objects.Mode"
    with pytest.raises(AttributeError, match=r"'train'.*record of state_objects\.Config"):
        record.train()
    for misuse in (record, lambda: list(record), lambda: record <= 2):
        with pytest.raises(TypeError, match="register_classes"):
            misuse()


def test_records_of_named_tuples_and_enums_have_their_names():
    moments, modes = records_of(saved([Moments(3, 0.5), {Mode.FAST: 1, Mode.SLOW: Mode.FAST}]))
    assert (moments.fields, moments.count, moments[1]) == ({"count": 3, "mean": 0.5}, 3, 0.5)
    fast, slow = modes
    assert (fast.value, modes[modes[slow]]) == ("fast", 1)


@pytest.mark.parametrize("is_registered", [False, True])
def test_shared_objects_and_cycles_through_objects_come_back(is_registered, write):
    root = Tree()
    leaf = Tree(Tree(root))
    file = saved({"root": root, "leaf": leaf}, write)
    if is_registered:
        tensorkeep.register_classes(Tree)
    state = load_state(file) if is_registered else records_of(file)
    assert type(state["root"]) is (Tree if is_registered else Record)
    assert state["leaf"] is state["root"].children[0].children[0]
    assert state["leaf"].parent.parent is state["root"]
    assert repr(state)


def test_a_cycle_that_no_reader_could_make_is_refused():
    array = np.empty(1, object)
    array[0] = array
    with pytest.raises(SafetensorError, match="Remove the cycle"):
        saved(array)


@pytest.mark.parametrize("name", ["state_objects.Mode", "state_objects.*", f"{__name__}.Mode"])
def test_a_class_can_be_registered_by_name(name, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TENSORKEEP_ALLOW", f"other.Thing,{name}")
        assert load_state(saved(Mode.FAST)) is Mode.FAST
    tensorkeep.register_classes(name)
    assert load_state(saved(Mode.FAST)) is Mode.FAST


def test_a_package_stands_only_for_the_classes_that_it_defines():
    tensorkeep.register_classes("state_objects.*")
    for name in ("_with_attribute", "random.SystemRandom", "pathlib.Path"):
        node = {"instance": f"state_objects:{name}"}
        assert type(records_of(state_bytes(node))) is Record


@pytest.mark.parametrize("name", ["*", "Config", "a.*.b", "a b.c"])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(ValueError, match="is not a name such as"):
        tensorkeep.register_classes(name)


@pytest.mark.skipif(not hasattr(torch.serialization, "safe_globals"), reason="torch has no list")
def test_torchs_own_list_counts():
    with torch.serialization.safe_globals([Mode]):
        assert load_state(saved(Mode.FAST)) is Mode.FAST
    assert type(records_of(saved(Mode.FAST))) is Record


def test_an_example_registers_its_classes_for_one_call():
    state = {"a": [Moments(1, OBJECTS["dataclass"])]}
    assert load_state(saved(state), like=state) == state
    assert type(records_of(saved(state))["a"][0]) is Record


def test_a_class_that_has_changed_is_explained():
    tensorkeep.register_classes(Moments)
    node = {"instance": "state_objects:Moments", "new": True, "args": [1, 2, 3]}
    with pytest.raises(SafetensorError, match=r"Moments is registered, but.*use the record"):
        load_state(state_bytes(node))


def test_a_file_causes_no_import_and_no_call(tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "planted.py").write_text(f"open({str(marker)!r}, 'w')\nclass Own: pass")
    monkeypatch.syspath_prepend(tmp_path)
    tensorkeep.register_classes("planted.*", "planted.Own", "os.mkdir", np.ndarray)
    calls = [
        *({"instance": name, "args": [str(marker)]} for name in ("os:mkdir", "posix:mkdir")),
        {"instance": "builtins:open", "args": [str(marker), "w"]},
        {"instance": "builtins:eval", "args": ["1"]},
        {"instance": "numpy:ndarray", "args": [[1], "O"]},
        {"instance": "planted:Own"},
        {"global": "planted:Own"},
    ]
    assert {type(each) for each in records_of(state_bytes(calls))} == {Record}
    assert not marker.exists()
    assert "planted" not in sys.modules


def test_loading_every_known_type_imports_nothing(tmp_path):
    generators = [make() for make, _ in GENERATORS.values()]
    save_state([VALUES, generators], tmp_path / "state")
    program = f"""
        import sys
        from tensorkeep.torch import load_state
        before = set(sys.modules)
        load_state({str(tmp_path / "state")!r})
        print(sorted(set(sys.modules) - before))
    """
    assert run_python(program).strip() == "[]"


def made(name, *args, **fields):
    return {"instance": name, "args": list(args), **fields}


def tupled(*items):
    return {"tuple": list(items)}


def chain_of_tuples(length, width):
    links = [made("builtins:tuple", [{"same": n}] * width, id=n + 1) for n in range(length)]
    return [made("builtins:tuple", [], id=0), *links, {"dict": [[{"same": length}, 1]]}]


ENDLESS = made(
    "torch._utils:_rebuild_meta_tensor_no_storage", {"global": "torch:int64"}, [1 << 40], [1], False
)
OBJECT_DTYPE = made("numpy:dtype", "O8")
TWISTER = {"dict": [["bit_generator", "MT19937"], ["state", {"dict": [["pos", 10**9]]}]]}
MALFORMED = [
    *(made("builtins:bytes", 1 << 50), made("builtins:bytearray", 1 << 50)),
    *(made(f"builtins:{kind}", made("builtins:range", 1 << 50)) for kind in ("list", "set")),
    made("collections:deque", made("builtins:range", 1 << 50)),
    made("fractions:Fraction", "1e999999999"),
    made("pathlib:PosixPath", "a", state={"dict": [["_parts", 1]]}),
    made("argparse:Namespace", state=tupled(None, {"dict": [["__class__", 1]]})),
    made("numpy:dtype", "f4,O"),
    made(
        "numpy._core.multiarray:_reconstruct",
        {"global": "numpy:ndarray"},
        state=tupled(1, tupled(1), OBJECT_DTYPE, False, "pointers"),
    ),
    made("numpy.random._pickle:__bit_generator_ctor", "MT19937", state=TWISTER),
    made("torch._tensor:_rebuild_from_type_v2", {"global": "builtins:bytes"}, None, [9], None),
    made("a:B", {"same": 0}, id=0),
    [made("a:B", id=0), made("a:B", id=0)],
    made("a:B", 1, names=["x", "y"]),
    made("a:B", data={"tuple": []}),
    {"dict": [[made("builtins:set", []), 1]]},
    *(chain_of_tuples(60, 2), chain_of_tuples(500, 1)),
    made("builtins:dict", [made("builtins:range", 1 << 40)]),
    made("builtins:dict", [ENDLESS]),
    made("torch._utils:_rebuild_tensor_v2", None, 0, ENDLESS, tupled(1), False, None),
    made(
        "numpy.random.bit_generator:__pyx_unpickle_SeedSequence",
        state=tupled([ENDLESS], 0, None, 4, tupled()),
    ),
    [
        made("builtins:bytes", "a" * 100_000, id=0),
        *[made("builtins:bytearray", {"same": 0})] * 1000,
    ],
    made(
        "numpy._core.multiarray:_reconstruct",
        {"global": "numpy:ndarray"},
        state=tupled(1, tupled(1), made("numpy:dtype", "S999"), False, ["a"]),
    ),
    {"same": 3},
    [{"text": "a"}],
    {"text": "absent"},
]


@pytest.mark.parametrize("node", MALFORMED, ids=lambda node: json.dumps(node)[:70])
def test_a_malformed_object_is_a_quick_error(node):
    with pytest.raises(SafetensorError, match="malformed"):
        load_state(state_bytes(node))


def test_a_tensors_attributes_are_never_called_or_taken_for_its_own():
    file, data = saved({"t": torch.ones(1)}).read(), {"tensor": "t", "object": 0}
    attributes = {"dict": [["append", {"global": "builtins:int"}], ["requires_grad", True]]}
    first = {"instance": "torch:Tensor", "data": data, "state": tupled(None, attributes)}
    assert not load_state(state_bytes(first, file)).requires_grad
    second = {"instance": "torch:Tensor", "data": data, "items": [1]}
    with pytest.raises(SafetensorError, match="a tensor has items"):
        load_state(state_bytes([first, second], file))


def test_a_file_cannot_change_what_a_program_shares():
    tensorkeep.register_classes(Mode)
    with pytest.raises(SafetensorError, match="shared value"):
        load_state(state_bytes(made("state_objects:Mode", "fast", state={"dict": [["a", 1]]})))
    assert not hasattr(Mode.FAST, "a")


@functools.cache
def whole_file():
    return saved([VALUES, OBJECTS, np.random.default_rng(0), np.random.RandomState(0)]).read()


@given(st.data())
def test_damaged_objects_load_or_raise_our_error(data):
    whole = whole_file()
    root = json.loads(header_of(whole)["__metadata__"]["tensorkeep.state"])
    spots = list(places(root))
    for _ in range(3):
        (node, key), (other, other_key) = (data.draw(st.sampled_from(spots)) for _ in range(2))
        node[key] = json.loads(json.dumps(other[other_key]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            outcome = load_state(state_bytes(root, whole))
        except SafetensorError as error:
            outcome = str(error)
    assert type(outcome) is list or "malformed" in outcome


def test_fields_name_the_tensors_and_the_place_of_a_refusal():
    names = header_of(saved({"adam": Moments(1, Tree()), "b": Moments(1, torch.ones(1))}).read())
    assert names.keys() == {"__metadata__", "b.mean"}
    with pytest.raises(SafetensorError, match=re.escape("state['c'].folder[0] is a function")):
        saved({"c": Config("a", Mode.FAST, [lambda: 0])})


def test_a_named_function_is_stored_as_its_name():
    functions = [state_objects._with_attribute, torch.nn.functional.gelu, torch.relu, np.exp]
    assert records_of(saved(functions))[0].class_name == "state_objects._with_attribute"
    tensorkeep.register_classes(*functions)
    assert load_state(saved(functions)) == functions


def test_omegaconf_comes_back_once_it_is_allowed(write):
    omegaconf = pytest.importorskip("omegaconf")
    config = omegaconf.OmegaConf.create({"a": {"b": [1, {"c": "${d}"}]}, "d": 2.5, "e": None})
    assert records_of(saved(config, write)).class_name == "omegaconf.dictconfig.DictConfig"
    tensorkeep.register_classes("omegaconf.*")
    loaded = load_state(saved(config, write))
    assert (loaded, loaded.a.b[1].c) == (config, 2.5)
