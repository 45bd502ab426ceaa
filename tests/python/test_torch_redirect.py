"""`torch.save` and `torch.load` under `--torch`: what they store, give back and refuse."""

import io
import os
import pickle
import tempfile
import warnings

import pytest
import safetensors.torch
import torch

from state_objects import VALUES, Tagged
from state_support import assert_identical, state_bytes
from support import header_of, mapped_file
from tensorkeep import Record, RecordWarning, SafetensorError
from tensorkeep.torch import load_state
from tensorkeep.torch._redirect import load, save

pytestmark = pytest.mark.filterwarnings("error::tensorkeep.RecordWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.pt"


@pytest.fixture(params=["state", "pickle", "stream"])
def write(request):
    if request.param == "stream":
        return lambda state, file: torch.save(state, file, _use_new_zipfile_serialization=False)
    return save if request.param == "state" else torch.save


def training_state():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 2, 4, 4)).square().sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), **VALUES}


def test_the_file_has_its_given_name_and_is_safetensors(path):
    state = training_state()
    save(state, path, pickle_protocol=4)
    assert os.listdir(path.parent) == [path.name]
    tensors = safetensors.torch.load_file(path)
    assert torch.equal(tensors["model.0.weight"], state["model"]["0.weight"])
    assert_identical(load_state(path), state)


@pytest.mark.parametrize("weights_only", [None, True, False])
@pytest.mark.parametrize("mmap", [False, True])
def test_states_and_pickles_load_alike(write, weights_only, mmap, path):
    state = training_state()
    write(state, path)
    loaded = load(str(path), weights_only=weights_only, mmap=mmap)
    assert_identical(loaded, state)
    assert loaded["model"]["0.weight"].stride() == state["model"]["0.weight"].stride()


@pytest.mark.parametrize("write", [save, torch.save])
def test_mmap_maps_the_file_and_writes_stay_private(write, path):
    write({"a": torch.ones(1 << 18)}, path)
    assert mapped_file(load(path)["a"]) is None
    mapped = load(path, mmap=True)["a"]
    assert str(mapped_file(mapped)) == str(path)
    mapped += 1
    assert load(path, mmap=True)["a"].sum() == 1 << 18
    save({"a": mapped}, path)
    assert mapped.sum() == load(path)["a"].sum() == 2 << 18


def test_file_objects_work(write, path):
    state, memory = training_state(), io.BytesIO()
    write(state, memory)
    memory.seek(0)
    assert_identical(load(memory), state)
    with path.open("wb") as file:
        write(state, file)
    with path.open("rb") as file:
        assert_identical(load(file), state)


def test_a_loop_reads_the_states_of_one_file_until_its_end():
    file = io.BytesIO()
    for step in range(2):
        save({"step": step}, file)
    file.seek(0)
    assert [load(file), load(file)] == [{"step": 0}, {"step": 1}]
    with pytest.raises(EOFError):
        load(file)


def test_a_plain_safetensors_file_gives_its_tensors(path):
    safetensors.torch.save_file({"a": torch.ones(2)}, path)
    assert_identical(load(path), {"a": torch.ones(2)})


def on_a_gpu():
    nodes = [{"tensor": "a", "device": "cuda:7"}, {"tensor": "b"}]
    view = {"dtype": "F32", "shape": [1], "strides": [1], "offset": 1}
    tensors = safetensors.torch.save({"a": torch.arange(2.0), "b": torch.ones(1)})
    return state_bytes([*nodes, nodes[0] | {"view": view}], tensors)


@pytest.mark.parametrize(
    "place", ["cpu", torch.device("cpu"), {"cuda:7": "cpu"}, lambda storage, _: storage]
)
def test_map_location_brings_a_gpus_tensors_to_the_cpu(place):
    whole, other, view = load(on_a_gpu(), place)
    assert (whole.tolist(), other.tolist(), view.tolist()) == ([0, 1], [1], [1])
    assert view.data_ptr() == whole[1].data_ptr()


def test_a_missing_device_is_torchs_error_and_load_state_uses_the_cpu():
    for place in (None, lambda *_: None):
        with pytest.raises(RuntimeError, match="map_location"):
            load(on_a_gpu(), place)
    assert load_state(on_a_gpu())[0].is_cpu


def test_a_function_is_told_where_each_storage_was_and_its_result_is_used():
    seen = []

    def place(storage, saved_on):
        seen.append((storage.nbytes(), saved_on))
        return storage.clone().fill_(0)

    assert [each.tolist() for each in load(on_a_gpu(), place)] == [[0, 0], [0], [0]]
    assert sorted(seen) == [(4, "cpu"), (8, "cuda:7")]


def test_the_meta_device_gives_shapes_and_strides(write, path):
    state = training_state()["model"]
    write({**state, "row": state["0.weight"][1]}, path)
    loaded = load(path, "meta")
    assert all(each.is_meta for each in loaded.values())
    assert loaded["0.weight"].stride() == state["0.weight"].stride()


def with_note(tensor):
    tensor.note = {"scale": torch.ones(1)}
    return tensor


UNUSUAL = {
    "attribute": lambda: with_note(torch.arange(6).view(2, 3).T),
    "parameter": lambda: with_note(torch.nn.Parameter(torch.ones(2))),
    "frozen": lambda: with_note(torch.nn.Parameter(torch.ones(2), requires_grad=False)),
    "subclass": lambda: with_note(torch.ones(2).as_subclass(Tagged)),
    "sparse": torch.eye(3).to_sparse,
    "compressed": torch.eye(3).to_sparse_csr,
    "unsorted": lambda: torch.sparse_csr_tensor(
        [0, 2, 3], [1, 0, 1], [1.0, 2, 3], (2, 2), check_invariants=False
    ),
    "blocks": lambda: torch.eye(4, 6).to_sparse_bsc((2, 3)),
    "quantized": lambda: torch.quantize_per_tensor(torch.arange(4.0), 0.5, 1, torch.qint8)[1:],
    "channels": lambda: torch.quantize_per_channel(
        torch.eye(2), torch.tensor([0.5, 0.25]), torch.tensor([0, 1]), 0, torch.quint8
    ),
    "complex128": lambda: torch.tensor([1j, 2, 3j], dtype=torch.complex128)[1:].conj(),  # noqa: PLW0108
    "meta": lambda: torch.nn.Parameter(torch.empty(2, 3, device="meta")),
}


@pytest.mark.filterwarnings("ignore::UserWarning:torch", f"ignore::UserWarning:{__name__}")
@pytest.mark.parametrize("case", UNUSUAL)
def test_tensors_come_back_as_they_do_from_torch(case, write, path, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_ALLOW", "state_objects.Tagged")
    tensor = UNUSUAL[case]()
    write([tensor, tensor], path)
    loaded, again = load(path)
    assert loaded is again
    for each in ("__class__", "dtype", "shape", "layout", "device", "requires_grad"):
        assert getattr(loaded, each) == getattr(tensor, each)
    assert_identical(vars(loaded), vars(tensor))
    assert tensor.is_meta or torch.equal(loaded.to_dense(), tensor.to_dense())


def test_a_tensor_with_attributes_is_a_plain_tensor_to_other_readers(path):
    save({"w": with_note(torch.ones(4, 4)[1]).as_subclass(Tagged)}, path)
    assert header_of(path.read_bytes())["w"]["shape"] == [4]
    with pytest.warns(RecordWarning, match="Tagged"):
        assert load(path)["w"].data.tolist() == [1] * 4


def test_a_parameter_with_attributes_keeps_its_name(path):
    save({"w": with_note(torch.nn.Parameter(torch.ones(2)))}, path)
    assert header_of(path.read_bytes()).keys() == {"__metadata__", "w", "w.note.scale"}


def test_a_storage_comes_back(write, path):
    write(torch.arange(3, dtype=torch.uint8).untyped_storage(), path)
    assert load(path)._untyped_storage.tolist() == [0, 1, 2]


def test_sparse_indices_outside_the_shape_are_refused(write, path):
    for tensor in (
        torch.sparse_coo_tensor([[99]], [1.0], (3,), check_invariants=False),
        torch.sparse_csr_tensor([0, 2, 3], [1, 0, 2], [1.0, 2, 3], (2, 2), check_invariants=False),
    ):
        write(tensor, path)
        with pytest.raises(SafetensorError, match="malformed"):
            load(path)


def test_a_sparse_tensor_loads_for_the_meta_device(write, path):
    write(torch.eye(3).to_sparse(), path)
    assert load(path, "meta").is_meta
    with torch.device("meta"):
        assert load(path).is_cpu


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.skipif(torch.__version__ < "2.6", reason="torch cannot pickle every layout")
def test_nested_tensors_come_back(layout, write, path):
    write(torch.nested.nested_tensor([torch.ones(2), torch.zeros(3)], layout=layout), path)
    assert [each.tolist() for each in load(path).unbind()] == [[1, 1], [0, 0, 0]]


def test_overlapping_views_are_stored_as_their_storage(path):
    values = torch.arange(20_000.0)
    windows = [values[start:][:5000] for start in range(1, 200)]
    state = {"a": values.clone()[7:].unfold(0, 512, 1), "b": windows, "b.0#storage": b"x"}
    state["c"] = torch.ones(1, 1000).expand(1000, 1000)
    save(state, path)
    assert path.stat().st_size < 200_000
    assert_identical(loaded := load(path), state)
    assert loaded["c"].stride() == (0, 1)


def test_a_temporary_file_that_is_still_open_gets_the_state(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        with pytest.raises(pickle.PicklingError):
            save(lambda: 0, file.name)
        save([1], file.name)
        assert load(file) == [1]


def test_the_state_of_an_optimizer_may_have_parameters_as_keys(write, path):
    weight = torch.nn.Parameter(torch.ones(1))
    write({"weight": weight, "state": {weight: 3}}, path)
    loaded = load(path)
    assert loaded["state"][loaded["weight"]] == 3


NEEDS_CODE = {
    "module": (torch.nn.Linear(1, 1), r"Linear.*state_dict"),
    "lambda": (lambda: 0, "function.*top of a module"),
}


@pytest.mark.parametrize("case", NEEDS_CODE)
def test_what_needs_code_is_refused_and_the_old_file_stays(case, path):
    value, way_out = NEEDS_CODE[case]
    path.write_bytes(b"old")
    with pytest.raises(pickle.PicklingError, match=rf"state\['a'\]\[0\].*{way_out}.*--pickle-save"):
        save({"a": [value]}, path)
    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, b"old")]


def test_a_module_among_lightnings_hyperparameters_has_its_own_way_out(path):
    with pytest.raises(pickle.PicklingError, match=r"`ignore=.*save_hyperparameters"):
        save({"hyper_parameters": {"loss": torch.nn.MSELoss()}}, path)


def test_one_setting_lets_a_save_fall_back_with_a_warning_each_time(path, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_PICKLE_SAVE", "1")
    module = torch.nn.Linear(1, 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            save(module, path)
    assert ["torch writes a pickle" in str(each.message) for each in caught] == [True, True]
    assert torch.equal(torch.load(path, weights_only=False).weight, module.weight)
    with pytest.warns(RecordWarning):
        assert type(load(path, weights_only=False)) is Record

    before = path.read_bytes()
    with (
        pytest.warns(UserWarning, match="pickle"),
        pytest.raises((pickle.PicklingError, AttributeError)),
    ):
        save(lambda: 0, path)
    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, before)]
    save(module.state_dict(), path)
    assert "weight" in header_of(path.read_bytes())


def test_another_setting_lets_a_load_fall_back(path, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_PICKLE_LOAD", "1")
    torch.save(torch.nn.Linear(1, 1), path)
    with path.open("rb") as file:
        for source in (path, file):
            with pytest.warns(UserWarning, match="Linear.*may run its code"):
                assert type(load(source, weights_only=False)) is torch.nn.Linear
    with pytest.warns(UserWarning, match="may run"), pytest.raises(pickle.UnpicklingError):
        load(path, weights_only=True)
    torch.save(VALUES, path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_identical(load(path), VALUES)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_not_run(path):
    torch.jit.save(torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)), path)
    with pytest.raises(RuntimeError, match=r"torch\.jit\.load"):
        load(path, weights_only=False)


def test_errors_are_those_that_programs_catch(write, path):
    with pytest.raises(FileNotFoundError):
        load(path)
    with pytest.raises(OSError, match="absent"):
        save(1, path / "absent")
    write(torch.ones(1000), path)
    for size in (2000, 0):
        os.truncate(path, size)
        with pytest.raises(RuntimeError, match=path.name) as caught:
            load(path)
        assert isinstance(caught.value, pickle.UnpicklingError)
        assert isinstance(caught.value, EOFError) == (size == 0)
    with pytest.raises(TypeError, match="protocl"):
        save(1, path, pickle_protocl=2)
    with pytest.raises(TypeError, match="map_location"):
        load(path, 3)


def test_an_argument_that_has_no_effect_is_named(path):
    save(1, path)
    with pytest.warns(UserWarning, match="ignores fix_imports, pickle_module"):
        assert load(path, pickle_module=io, fix_imports=False, encoding="utf-8") == 1
