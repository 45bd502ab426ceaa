"""Nested training state in torch: what comes back, and what is refused."""

import collections
import io
import random
import struct

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from state_support import assert_identical
from support import DTYPES, header_of, mapped_file
from tensorkeep import SafetensorError
from tensorkeep.torch import load_state, save_state


def round_trip(state):
    file = io.BytesIO()
    save_state(state, file)
    file.seek(0)
    return load_state(file)


def stored(state, path):
    save_state(state, path)
    return safetensors.torch.load_file(path)


PLAIN_VALUES = [
    *(None, True, False, 0, -1, 2**53, -(2**127), 1.0, -0.0, 5e-324, 1e22),
    pytest.param(10**5000, id="huge"),
    *(float("inf"), float("-inf"), struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]),
    *(complex(-0.0, float("nan")), "", "é\0\n😀", "\udc80", "\ud83d" + "\ude00", b"", b"\0\xff"),
    *([], (), {}, [[(), {}]], torch.Size([2, 3]), collections.OrderedDict(b=1, a=2)),
    {1: "a", "1": "b", None: 0, (1, ("x", 2.5)): 0, b"k": 0, 0.5: 0, False: 0, np.int8(7): 0},
    {"tensor": "x", "dict": [1], "bytes": "y"},
    collections.Counter({30: 2, 80: 0}),
    *(np.float64(0.1), np.bool_(True), np.uint32(7), ml_dtypes.bfloat16(1.5), np.array(3)),
    *(np.arange(6).reshape(2, 3).T, np.zeros((0, 2)), np.random.default_rng(0).bit_generator.state),
]


@pytest.mark.parametrize("value", PLAIN_VALUES)
def test_a_value_comes_back_with_its_type_and_bits(value):
    assert_identical(round_trip(value), value)
    assert_identical(round_trip({"in": [value]}), {"in": [value]})


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=3)
KEYS = SCALARS | st.text("a.#0\ud800", max_size=3) | st.tuples(SCALARS)
STATES = st.recursive(
    KEYS | st.integers(0, 99).map(torch.arange),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=20,
)


@given(STATES)
def test_any_nesting_comes_back(state):
    assert_identical(round_trip(state), state)


@pytest.mark.parametrize("name", DTYPES.values())
def test_every_dtype_comes_back_with_its_strides(name):
    dtype = getattr(torch, name)
    values = torch.arange(6 * dtype.itemsize, dtype=torch.uint8) % (2 if name == "bool" else 99)
    state = [values.clone().view(dtype).view(2, 3).T, values.clone().view(dtype)[0]]
    loaded = round_trip(state)
    assert_identical(loaded, state)
    assert loaded[0].stride() == (1, 3)


def test_parameters_and_gradient_flags_come_back():
    weight = torch.nn.Parameter(torch.ones(2))
    frozen = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    state = [weight, frozen, weight.detach(), weight * 2, torch.empty(0, 3)]
    assert_identical(round_trip(state), state)


@pytest.mark.parametrize("shape", [(4, 3, 2, 2), (4, 3, 1, 1)])
def test_channels_last_comes_back_and_other_readers_see_the_values(shape, path):
    weight = torch.randn(shape).to(memory_format=torch.channels_last)
    assert torch.equal(stored({"weight": weight}, path)["weight"], weight)
    loaded = load_state(path)["weight"]
    assert torch.equal(loaded, weight)
    assert loaded.stride() == weight.stride() != weight.flatten().view(shape).stride()


def test_a_state_dict_keeps_the_versions_of_its_modules():
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict()
    assert round_trip(state)._metadata["0"] == {"version": 2}


def test_names_are_dotted_paths_that_never_collide(path):
    keys = ["a.b", 1, "1", "1#2", "__metadata__", "", "\udc80"]
    state = {"a": {"b": torch.tensor(-1), "c": [torch.tensor(-2)]}}
    state |= {key: torch.tensor(index) for index, key in enumerate(keys)}
    assert {name: int(value) for name, value in stored(state, path).items()} == {
        **{"a.b": -1, "a.c.0": -2, "a.b#2": 0, "1": 1, "1#2": 2, "1#2#2": 3},
        **{"__metadata__#2": 4, "state": 5, "\\udc80": 6},
    }
    assert_identical(load_state(path), state)


def test_tied_tensors_are_stored_once_and_tied_again(path):
    weight = torch.nn.Parameter(torch.randn(3, 2))
    state = {"embed": weight, "head": weight, "detached": weight.detach()}
    assert list(stored(state, path)) == ["embed"]
    loaded = load_state(path)
    assert_identical(loaded, state)
    assert loaded["embed"] is loaded["head"]
    assert loaded["detached"].data_ptr() == loaded["embed"].data_ptr()


VIEWS = {
    "row": lambda whole: whole[1],
    "columns": lambda whole: whole[:, 1::2],
    "transposed": lambda whole: whole.permute(2, 0, 1),
    "expanded": lambda whole: whole[1, 1].expand(5, -1),
    "element": lambda whole: whole[1, 2, 3],
    "bytes": lambda whole: whole[1, 1, 1:2].as_strided((1,), (1,)).view(torch.uint8)[1:],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_a_view_into_a_stored_tensor_is_a_view_again(view, order, path):
    whole = torch.randn(200)[7:71].view(4, 4, 4).permute(order)
    state = {"view": view(whole), "whole": whole}
    assert sum(tensor.numel() for tensor in stored(state, path).values()) == 64
    loaded = load_state(path)
    assert_identical(loaded, state)
    loaded["whole"].neg_().add_(1)
    assert_identical(loaded["view"], view(loaded["whole"]))


def test_a_slice_is_stored_without_the_rest_of_its_storage(path):
    whole = torch.arange(1000)
    state = [whole[:6], whole[4:10], whole[::500], whole[::500], whole[5:9]]
    assert sum(tensor.numel() for tensor in stored(state, path).values()) == 14
    assert_identical(load_state(path), state)


def test_lazily_conjugated_and_negated_views_keep_their_values():
    values = torch.randn(4, dtype=torch.complex64)
    state = [values.conj(), values, values.conj().imag, values.imag]
    for loaded, original in zip(round_trip(state), state, strict=True):
        assert torch.equal(loaded, original)


@given(st.data())
def test_any_views_of_one_storage_keep_their_values(data):
    storage = torch.arange(64, dtype=torch.int32)
    state = []
    for _ in range(data.draw(st.integers(2, 5))):
        flat = storage.view(data.draw(st.sampled_from([torch.uint8, torch.int32, torch.int64])))
        shape = data.draw(st.lists(st.integers(1, 4), max_size=2))
        strides = [data.draw(st.integers(0, 4)) for _ in shape]
        state.append(flat.as_strided(shape, strides, data.draw(st.integers(0, 4))))
    assert_identical(round_trip(state), state)


def test_loaded_state_owns_its_memory(path):
    save_state([torch.ones(1 << 20), np.ones(1 << 20)], path)
    loaded = load_state(path)
    path.write_bytes(b"")
    assert [mapped_file(each) for each in loaded] == [None, None]
    assert loaded[0].sum() == loaded[1].sum() == 1 << 20


class Subclass(torch.Tensor):
    pass


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


REFUSED = {
    "function": (lambda: 0, "function"),
    "module": (torch.nn.ReLU(), "state_dict"),
    "optimizer": (torch.optim.SGD([torch.ones(1)]), "state_dict"),
    "method": (random.Random(0).gauss, "not its method"),
    "generator": ((each for each in ()), "pickle could not store it either"),
    "subclass": (torch.ones(1).as_subclass(Subclass), "Subclass"),
    "sparse": (torch.eye(2).to_sparse(), "to_dense"),
    "meta": (torch.empty(1, device="meta"), "meta"),
    "complex128": (torch.ones(1, dtype=torch.complex128), "complex128"),
    "freed": (freed, "freed"),
    "tensor key": ({(torch.ones(1),): 0}, "as a key"),
    "deep": (nested(62), "more than 64 deep"),
}


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("case", REFUSED)
def test_anything_else_is_refused_with_its_path_before_writing(case, blocking, path):
    value, cause = REFUSED[case]
    state = {"good": torch.ones(1), "groups": [{7: value() if value is freed else value}]}
    path.write_bytes(b"old")
    with pytest.raises(SafetensorError, match=cause) as caught:
        save_state(state, path, blocking=blocking)
    assert "state['groups'][0][7]" in str(caught.value)
    assert str(path) in str(caught.value)
    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, b"old")]


def test_the_deepest_state_that_is_saved_also_loads():
    state = 0
    for _ in range(64):
        state = {"a": state}
    assert round_trip(state) == state


def test_a_cycle_is_refused_and_a_shared_container_is_not():
    shared = [1]
    assert round_trip([shared, shared]) == [[1], [1]]
    shared.append({"back": shared})
    with pytest.raises(ValueError, match=r"state\['a'\]\[1\]\['back'\] is state\['a'\] again"):
        round_trip({"a": shared})


def test_a_structure_too_long_for_a_header_is_stored_as_a_tensor(path):
    state = ["x" * 32_000_000, [0.5] * 100, list(range(100))]
    save_state(state, path)
    assert header_of(path.read_bytes()).keys() == {"__metadata__", "__structure__"}
    assert load_state(path) == state


@pytest.mark.parametrize("shared", ["x" * 100_000, [1] * 100_000], ids=["text", "list"])
def test_shared_values_that_would_unfold_without_end_are_refused(shared):
    with pytest.raises(SafetensorError, match="more than 16,000,000 values"):
        round_trip([[[shared] * 1000] * 1000] * 1000)


def test_swapped_arguments_are_explained(path):
    with pytest.raises(TypeError, match="the state and then a path"):
        save_state(path, {"step": 1})


class Run:
    """Training that draws on every generator."""

    def __init__(self, seed, make_scheduler):
        torch.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        self.generator = np.random.default_rng(seed)
        nn = torch.nn
        layers = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 8)
        layers[3].weight = layers[0].weight
        self.model = nn.Sequential(*layers)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01)
        self.scheduler = make_scheduler(self.optimizer)

    def train(self, steps):
        for _ in range(steps):
            scale = random.gauss(1, 0.1) + np.random.normal() + self.generator.random()
            loss = self.model(torch.randn(16, 8) * scale).sub(1).square().mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.scheduler.step()

    def state(self):
        parts = {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}
        generators = torch.get_rng_state(), np.random.get_state(), random.getstate()
        return {
            **{name: part.state_dict() for name, part in parts.items()},
            "generators": (*generators, self.generator.bit_generator.state),
        }

    def restore(self, state):
        for name in ("model", "optimizer", "scheduler"):
            getattr(self, name).load_state_dict(state[name])
        in_torch, in_numpy, in_python, self.generator.bit_generator.state = state["generators"]
        torch.set_rng_state(in_torch)
        np.random.set_state(in_numpy)
        random.setstate(in_python)


SCHEDULERS = {
    "steps": lambda optimizer: torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 8, 8]),
    "cycle": lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 20),
    "lambda": lambda optimizer: torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 0.9**n),
}


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("scheduler", SCHEDULERS.values(), ids=SCHEDULERS)
def test_a_resumed_run_matches_an_uninterrupted_one_bit_for_bit(scheduler, blocking, path):
    uninterrupted = Run(1, scheduler)
    uninterrupted.train(5)
    save_state(uninterrupted.state(), path, blocking=blocking)
    uninterrupted.train(7)
    expected = uninterrupted.state()

    resumed = Run(2, scheduler)
    resumed.restore(load_state(path))
    resumed.train(7)
    assert_identical(resumed.state(), expected)
