"""The place of a wrapper's content among its arguments is no part of a tensor's name."""

import argparse
import collections
import types

import omegaconf
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.fx.immutable_collections import immutable_dict, immutable_list
from transformers.modeling_outputs import BaseModelOutput

from pickle_support import read_all, tensor_opcodes, text, torch_zip
from support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")
MODULES = {
    "compiled": torch.compile,
    "compiled and shared": lambda inner: nn.Sequential(*[torch.compile(inner)] * 2),
    "compiled and parallel": lambda inner: torch.compile(nn.DataParallel(inner)),
    "weight norm": nn.utils.weight_norm,
    "spectral norm": nn.utils.spectral_norm,
    "averaged": torch.optim.swa_utils.AveragedModel,
    "traced": lambda inner: torch.fx.symbolic_trace(nn.Sequential(inner)),
}
VALUE = torch.ones(2)
CONTAINERS = [
    (collections.OrderedDict(a=VALUE), "a"),
    (collections.defaultdict(list, a=VALUE), "a"),
    (argparse.Namespace(a=VALUE), "a"),
    (types.SimpleNamespace(a=VALUE), "a"),
    (immutable_dict(a=VALUE), "a"),
    (BaseModelOutput(last_hidden_state=VALUE), "last_hidden_state"),
    (collections.deque([VALUE]), "0"),
    (immutable_list([VALUE]), "0"),
    ({VALUE}, "0"),
    (frozenset([VALUE]), "0"),
    (torch.return_types.max([None, VALUE]), "1"),
]


@pytest.mark.parametrize("wrapper", MODULES)
def test_a_wrapped_module_has_the_names_of_its_state_dict(wrapper, tmp_path):
    model = MODULES[wrapper](nn.Linear(2, 3))
    torch.save(model, tmp_path / "m.pt")
    assert_same(read_all(tmp_path / "m.pt"), model.state_dict())


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(("value", "name"), CONTAINERS, ids=lambda each: type(each).__name__)
def test_a_container_has_the_names_that_its_users_see(value, name, protocol, tmp_path):
    torch.save({"x": value}, tmp_path / "m.pt", pickle_protocol=protocol)
    assert list(read_all(tmp_path / "m.pt")) == [f"x.{name}"]


@pytest.mark.parametrize(
    ("maker", "name"),
    [
        (b"flax.core.frozen_dict\nFrozenDict", "x.a"),
        (b"haiku._src.data_structures\nFlatMapping", "x.a"),
        (b"other\nClass", "x.0.a"),
    ],
)
def test_only_a_known_class_stands_for_its_argument(maker, name, tmp_path):
    call = b"c" + maker + b"\n}" + text("a") + tensor_opcodes((4,), (1,)) + b"s\x85R"
    (tmp_path / "m.pt").write_bytes(torch_zip({"x": call}))
    assert list(read_all(tmp_path / "m.pt")) == [name]


class EasyDict(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__.update(items)


@pytest.mark.parametrize(
    ("value", "names"),
    [
        (collections.UserDict(a=VALUE), ["data.a"]),
        (collections.UserList([VALUE]), ["data.0"]),
        (omegaconf.DictConfig({"a": VALUE}, flags={"allow_objects": True}), ["_content.a._val"]),
        (checkpoint_wrapper(nn.Linear(2, 3, bias=False)), ["_checkpoint_wrapped_module.weight"]),
        (EasyDict(a=VALUE), ["a", "a#2"]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_released_names_that_had_no_argument_positions_stay(value, names, tmp_path):
    torch.save(value, tmp_path / "m.pt")
    assert list(read_all(tmp_path / "m.pt")) == names
