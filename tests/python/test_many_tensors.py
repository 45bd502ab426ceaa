"""Work in proportion to the number of tensors, at sizes where its square would never finish."""

import itertools

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given
from hypothesis import strategies as st

import tensorkeep
import tensorkeep.numpy
import tensorkeep.torch as ours
from tensorkeep.torch import _overlaps
from tensorkeep.torch._sharing import duplicate_names, find_shared
from tensorkeep.torch.dcp import StorageReader, StorageWriter


@pytest.mark.parametrize("framework", ["np", "pt"])
def test_casting_one_name_at_a_time(framework, path):
    count = 30_000
    arrays = {f"t{number}": np.full(1, number, "f4") for number in range(count)}
    tensorkeep.numpy.save_file(arrays, path, durable=False)
    model = tensorkeep.open(path, framework)
    loaded = [model.load(dtype="float64", names=[name])[name] for name in arrays]
    assert [each.item() for each in loaded] == list(range(count))
    assert {str(each.dtype).removeprefix("torch.") for each in loaded} == {"float64"}
    assert model.load(dtype="float16", names="t1")["t1"].itemsize == 2


def columns(count):
    return torch.empty(2000, count, dtype=torch.uint8).unbind(1)


def tiles(count):
    bands = torch.empty(400, 2 * count // 4, dtype=torch.uint8).chunk(4)
    return [tile for band in bands for tile in band.split(2, 1)]


def fibres(count):
    whole = torch.empty(50, 10, 50, count // 10, dtype=torch.uint8)
    return [whole[:, i, :, j] for i in range(10) for j in range(count // 10)]


def combs_and_columns(count):
    whole = torch.empty(3, 2 * count + 1)
    return [*whole[:, 1:count:2].unbind(1), *whole[:, count:].unbind(1), whole[1, :count:2]]


@pytest.fixture
def comparisons(monkeypatch):
    calls, compare = [], _overlaps._overlap
    monkeypatch.setattr(_overlaps, "_overlap", lambda *pair: calls.append(0) or compare(*pair))
    return calls


@pytest.mark.parametrize("cut", [columns, tiles, fibres, combs_and_columns])
def test_disjoint_views_are_not_compared_in_pairs(cut, comparisons):
    views = {str(number): view for number, view in enumerate(cut(5000))}
    assert len(find_shared(views)) == len(views)
    assert len(comparisons) <= len(views)


def test_views_of_a_stored_tensor_and_copies_of_one_view_are_not_compared_in_pairs(comparisons):
    whole = torch.empty(2000, 5000, dtype=torch.uint8)
    views = {f"column{number}": view for number, view in enumerate(whole.unbind(1))}
    assert duplicate_names(views | {"whole": whole}) == {"whole": sorted(views)}
    assert find_shared(dict.fromkeys(views, whole[:, 0])) == [set(views)]
    assert not comparisons


def test_many_columns_are_saved():
    whole = torch.rand(4, 20_000)
    loaded = ours.load(ours.save({str(at): view for at, view in enumerate(whole.unbind(1))}))
    assert torch.equal(torch.stack([loaded[str(at)] for at in range(20_000)], 1), whole)


AXES = st.lists(st.tuples(st.integers(1, 4), st.sampled_from([0, 1, 2, 3, 8, 16, 24])), max_size=3)
VIEWS = st.tuples(st.sampled_from([torch.uint8, torch.int16]), st.integers(0, 40), AXES)


@pytest.mark.parametrize("most_runs", [0, 1 << 22])
@given(layouts=st.lists(VIEWS, min_size=2, max_size=9))
def test_views_are_grouped_by_the_bytes_that_they_share(layouts, most_runs, monkeypatch):
    monkeypatch.setattr(_overlaps, "_MOST_RUNS", most_runs)
    storage, views, expected = torch.empty(600, dtype=torch.uint8), {}, []
    for number, (dtype, offset, axes) in enumerate(layouts):
        shape, strides = [size for size, _ in axes], [step for _, step in axes]
        views[str(number)] = storage.view(dtype).as_strided(shape, strides, offset)
        storage.zero_()
        for index in itertools.product(*map(range, shape)):
            views[str(number)][index] = -1 if dtype.is_signed else 1
        names, held = {str(number)}, set(storage.nonzero().flatten().tolist())
        for other in [each for each in expected if each[1] & held]:
            expected.remove(other)
            names, held = names | other[0], held | other[1]
        expected.append((names, held))
    assert sorted(map(sorted, find_shared(views))) == sorted(sorted(each) for each, _ in expected)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_planner_that_takes_one_tensor_at_a_time_does_not_list_them_all_each_time(
    tmp_path, monkeypatch
):
    class OneAtATime(dcp.DefaultLoadPlanner):
        def commit_tensor(self, read_item, tensor):
            tensor.neg_()

    state = {str(number): torch.tensor(number) for number in range(200)}
    dcp.save(state, storage_writer=StorageWriter(tmp_path))
    calls, keys = [], tensorkeep._native.Catalog.keys
    monkeypatch.setattr(
        tensorkeep._native.Catalog, "keys", lambda catalog: calls.append(0) or keys(catalog)
    )
    dcp.load(state, storage_reader=StorageReader(tmp_path), planner=OneAtATime())
    assert [-each.item() for each in state.values()] == list(range(200))
    assert len(calls) < 5
