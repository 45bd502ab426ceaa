"""DTensors and distributed checkpoints, with only what the oldest supported torch has.

`make test-oldest-torch` runs this in the place of test_distributed.py, which needs FSDP2.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed._tensor import DTensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tensorkeep
from support import assert_same
from tensorkeep.torch import load_distributed, load_rank, save_file
from tensorkeep.torch.dcp import LoadPlanner, SavePlanner, StorageReader, StorageWriter


def network(seed, mesh=None):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(7, 12), nn.Linear(12, 7), nn.Linear(7, 3))
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    return parallelize_module(model, mesh, plan) if mesh else model


def whole(tensors):
    return {
        name: each.full_tensor().clone() if isinstance(each, DTensor) else each
        for name, each in tensors.items()
    }


class Progress(dict):
    """torch 2.3 gives back values that are no tensors only through `load_state_dict`."""

    def state_dict(self):
        return dict(self)

    def load_state_dict(self, state):
        self.update(state)


def run_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh, path = init_device_mesh("cpu", (2,)), folder / "network.safetensors"
    expected = dict(network(0).state_dict())

    shares = load_rank(path, {"0.weight": 0, "1.weight": 1}, mesh=mesh)
    assert shares["1.weight"].to_local().shape == (7, 6)
    assert_same(whole(shares), expected)
    sections = {"0.weight": {"dim": 0, "sections": 3}}
    if torch.__version__ < "2.5":
        with pytest.raises(tensorkeep.SafetensorError, match=r"needs torch 2\.5"):
            load_rank(path, sections, mesh=mesh)

    model = network(1, mesh)
    assert load_distributed(model, path) == (set(), [])
    assert_same(whole(model.state_dict()), expected)

    state = {"model": model.state_dict(), "progress": Progress(step=3, seen=(1, "x"))}
    dcp.save(state, storage_writer=StorageWriter(folder / "saved"), planner=SavePlanner())
    dcp.async_save(
        state, storage_writer=StorageWriter(folder / "later"), planner=SavePlanner()
    ).result()
    for name in ("saved", "later"):
        loaded = {
            "model": network(2, mesh).state_dict(),
            "progress": Progress(step=0, seen=(0, "")),
        }
        dcp.load(loaded, storage_reader=StorageReader(folder / name), planner=LoadPlanner())
        assert_same(whole(loaded["model"]), expected)
        assert loaded["progress"] == state["progress"]
    dist.barrier()
    os._exit(0)  # in torch 2.3, destroying a gloo group can deadlock on the GIL


def test_two_ranks_load_dtensors_and_save_and_load_a_distributed_checkpoint(tmp_path):
    weights = network(0).state_dict()
    save_file(weights, tmp_path / "network.safetensors")
    done = subprocess.run(
        [sys.executable, __file__, tmp_path],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    merged = tensorkeep.open(tmp_path / "saved", "pt").load()
    assert_same(merged, {f"model.{name}": each for name, each in weights.items()})


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run_rank, (Path(sys.argv[1]),), 2, start_method="fork")
