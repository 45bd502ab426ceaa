"""Saves through `torch.distributed.checkpoint` in one process. test_distributed.py has several."""

import json
import threading

import pytest
import torch
import torch.distributed.checkpoint as dcp

import tensorkeep
from support import assert_same
from tensorkeep.torch.dcp import LoadPlanner, SavePlanner, StorageReader, StorageWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture
def save(request, tmp_path):
    """Saves with cached plans, which torch keeps by the name of the planner's class."""
    planner = type(request.node.name, (SavePlanner,), {})

    def run(state, writer=None):
        writer = writer or StorageWriter(tmp_path)
        dcp.save(state, storage_writer=writer, planner=planner(enable_plan_caching=True))

    return run


def held_by(folder):
    return tensorkeep.open(folder, "pt").load()


def test_cached_plans_follow_a_change_of_dtype(save, tmp_path):
    for dtype in torch.float32, torch.bfloat16:
        save(state := {"w": torch.rand(3, dtype=dtype)})
        assert_same(held_by(tmp_path), state)


def test_plans_that_another_writer_cached_can_be_used(save, tmp_path):
    save({"w": torch.zeros(3)}, dcp.FileSystemWriter(tmp_path / "theirs"))
    save(state := {"w": torch.ones(3)}, StorageWriter(tmp_path / "ours"))
    assert_same(held_by(tmp_path / "ours"), state)


def test_a_refused_folder_does_not_spoil_the_cached_plans(save, tmp_path):
    dcp.save({"w": torch.zeros(1)}, checkpoint_id=tmp_path / "theirs")
    save({"w": torch.zeros(3)}, StorageWriter(tmp_path / "ours"))
    state = {"w": torch.ones(3), "new": torch.ones(2)}
    with pytest.raises(dcp.CheckpointException, match="Choose another"):
        save(state, StorageWriter(tmp_path / "theirs"))
    save(state, StorageWriter(tmp_path / "ours"))
    assert_same(held_by(tmp_path / "ours"), state)


def test_plans_that_are_out_of_date_cannot_replace_a_checkpoint(save, tmp_path):
    class Failing(StorageWriter):
        def prepare_global_plan(self, plans):
            raise OSError("the coordinator has the new plans, and the ranks never get them")

    save(first := {"w": torch.zeros(3)})
    second = {"w": torch.ones(3), "new": torch.ones(2)}
    with pytest.raises(dcp.CheckpointException, match="never get them"):
        save(second, Failing(tmp_path))
    with pytest.raises(dcp.CheckpointException, match="no rank wrote 'new'"):
        save(second)
    assert_same(held_by(tmp_path), first)


def test_two_background_saves_with_one_writer_reach_their_own_folders(tmp_path):
    arrived, both = threading.Semaphore(0), threading.Barrier(2, timeout=60)

    class Waiting(StorageWriter):
        def write_data(self, plan, planner):
            arrived.release()
            both.wait()
            return super().write_data(plan, planner)

    writer, pending = Waiting(tmp_path), []
    for step in 1, 2:
        state, folder = {"w": torch.tensor(step)}, tmp_path / str(step)
        pending.append(dcp.async_save(state, checkpoint_id=folder, storage_writer=writer))
        assert arrived.acquire(timeout=60)
    for each in pending:
        each.result()
    assert [held_by(tmp_path / step)["w"].item() for step in "12"] == [1, 2]


@pytest.mark.parametrize("flatten", [True, False])
def test_nested_state_comes_back(flatten, tmp_path):
    def state_at(step):
        return {"w": torch.tensor(step), "inner": {"list": [torch.tensor(step)], 'é"\n': step}}

    planner = SavePlanner(flatten_state_dict=flatten)
    dcp.save(state_at(5), storage_writer=StorageWriter(tmp_path), planner=planner)
    state, planner = state_at(0), LoadPlanner(flatten_state_dict=flatten)
    dcp.load(state, storage_reader=StorageReader(tmp_path), planner=planner)
    assert state == state_at(5)


def test_the_manifest_has_the_documented_fields(tmp_path):
    state = {"layers": [torch.ones(2, 3)], "scalar": torch.tensor(1), "step": 7}
    dcp.save(state, storage_writer=StorageWriter(tmp_path), planner=SavePlanner())
    (file,) = tmp_path.glob("*.safetensors")

    def whole(name, dtype, shape):
        origin = [0] * len(shape)
        piece = {"file": 0, "name": name, "from": origin, "size": shape, "to": origin}
        return {name: {"dtype": dtype, "shape": shape, "pieces": [piece]}}

    assert json.loads((tmp_path / "tensorkeep.pieces.json").read_text()) == {
        "version": 1,
        "id": tensorkeep.open(file).metadata()["tensorkeep.pieces.id"],
        "files": [file.name],
        "metadata": {"format": "pt"},
        "tensors": whole("layers.0", "F32", [2, 3]) | whole("scalar", "I64", []),
        "values": {"step": {"file": 0, "name": "step"}},
        "paths": {"layers.0": ["layers", 0], "scalar": ["scalar"], "step": ["step"]},
    }


def test_a_value_in_a_file_that_is_not_listed_is_an_error(tmp_path):
    dcp.save({"step": 7}, storage_writer=StorageWriter(tmp_path), planner=SavePlanner())
    manifest = tmp_path / "tensorkeep.pieces.json"
    damaged = json.loads(manifest.read_text()) | {"values": {"step": {"file": 1, "name": "step"}}}
    manifest.write_text(json.dumps(damaged))
    with pytest.raises(dcp.CheckpointException, match="a position in the list of files"):
        dcp.load({"step": 0}, storage_reader=StorageReader(tmp_path), planner=LoadPlanner())
