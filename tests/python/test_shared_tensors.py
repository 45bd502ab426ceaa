"""Views of one storage, and models with tied weights."""

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import assert_same
from tensorkeep import safe_open
from tensorkeep.torch import load, load_model, save, save_file, save_model, storage_ptr


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(5, 3)
        self.head = torch.nn.Linear(3, 5)
        self.head.weight = self.embed.weight


def module_with(**buffers):
    module = torch.nn.Module()
    for name, tensor in buffers.items():
        module.register_buffer(name, tensor)
    return module


def test_column_halves_are_saved_each_by_itself():
    left, right = torch.arange(24.0).reshape(4, 6).chunk(2, dim=1)
    views = {"left": left, "right": right}
    assert_same(load(save(views)), views)


@given(st.lists(st.tuples(st.slices(6), st.slices(6)), min_size=2, max_size=4))
def test_views_are_refused_exactly_when_they_share_an_element(indices):
    whole, uses, views = torch.arange(36).reshape(6, 6), np.zeros((6, 6)), {}
    for number, index in enumerate(indices):
        forwards = tuple(slice(part.start, part.stop, abs(part.step or 1)) for part in index)
        views[str(number)] = whole[forwards]
        uses[forwards] += 1
    if uses.max() > 1:
        with pytest.raises(RuntimeError, match="Some tensors share memory"):
            save(views)
    else:
        assert_same(load(save(views)), views)


def test_save_file_refuses_tied_weights_and_writes_nothing(path):
    with pytest.raises(RuntimeError, match=r"embed\.weight"):
        save_file(Tied().state_dict(), path)
    assert not path.exists()


def test_two_storages_at_one_address_are_saved_as_the_reference_saves_them():
    array = np.arange(10.0)
    tensors = {"whole": torch.from_numpy(array), "front": torch.from_numpy(array[:4])}
    assert save(tensors) == safetensors.torch.save(tensors)


def test_save_model_stores_tied_weights_once_and_leaves_its_arguments(path):
    model, metadata = Tied(), {"format": "pt"}
    save_model(model, path, metadata)
    with safe_open(path, "pt") as file:
        assert file.keys() == ["embed.weight", "head.bias"]
        assert file.metadata() == {"format": "pt", "head.weight": "embed.weight"}
    assert metadata == {"format": "pt"}
    assert model.head.weight is model.embed.weight


def test_save_model_gives_the_bytes_of_the_reference(path):
    model = Tied()
    safetensors.torch.save_model(model, path)
    expected = path.read_bytes()
    save_model(model, path)
    assert path.read_bytes() == expected


def test_save_model_refuses_strides_only_when_told_to(path):
    model = module_with(weight=torch.rand(2, 3).T)
    with pytest.raises(ValueError, match=r"use save_model\(\.\.\., force_contiguous=True\)"):
        save_model(model, path, force_contiguous=False)
    save_model(model, path)
    assert_same(safetensors.torch.load_file(path), model.state_dict())


def test_save_model_keeps_the_view_that_covers_the_others(path):
    whole = torch.rand(4, 4)
    save_model(module_with(a_row=whole[1], whole=whole), path)
    assert_same(safetensors.torch.load_file(path), {"whole": whole})


def test_save_model_refuses_views_that_overlap_in_part(path):
    whole = torch.rand(6)
    with pytest.raises(RuntimeError, match="None is covering the entire storage"):
        save_model(module_with(a=whole[:4], b=whole[2:]), path)


@pytest.mark.parametrize("dropped", ["embed.weight", "head.weight"])
def test_load_model_takes_a_tied_weight_under_either_name(dropped, backend, path):
    source, target = Tied(), Tied()
    save_file({name: value for name, value in source.state_dict().items() if name != dropped}, path)
    assert load_model(target, path, backend=backend) == (set(), [])
    assert_same(target.state_dict(), source.state_dict())


def test_load_model_reports_differences_as_the_reference_does(path):
    names = ("embed.weight", "head.weight", "extra")
    save_file({name: torch.ones(5, 3) for name in names}, path)
    assert load_model(Tied(), path, False) == safetensors.torch.load_model(Tied(), path, False)
    with pytest.raises(RuntimeError) as expected:
        safetensors.torch.load_model(Tied(), path)
    with pytest.raises(RuntimeError) as raised:
        load_model(Tied(), path)
    assert str(raised.value) == str(expected.value)


def test_a_model_with_a_sparse_buffer_loads(path):
    model = module_with(dense=torch.zeros(2), sparse=torch.eye(2).to_sparse())
    save_file({"dense": torch.ones(2)}, path)
    assert load_model(model, path, strict=False) == ({"sparse"}, [])
    assert storage_ptr(model.sparse) == 0
