"""Two ranks that save to a URL. Usage: url_rank_programs.py PROGRAM URL RANK MEETING_PLACE."""

import datetime
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from tensorkeep.torch import load_rank
from tensorkeep.torch.dcp import LoadPlanner, SavePlanner, StorageReader, StorageWriter

# More than two parts of an upload for each rank.
ROWS = 5000


def share_at(step, rank):
    return torch.arange(ROWS * 1000.0).reshape(ROWS, 1000) % 977 + 1000 * rank + step


def state_at(step):
    mesh = init_device_mesh("cpu", (2,))
    return {
        "w": DTensor.from_local(share_at(step, dist.get_rank()), mesh, [Shard(0)]),
        "step": step,
    }


def save_and_load(url):
    dcp.save(state_at(1), storage_writer=StorageWriter(url), planner=SavePlanner())
    writer = StorageWriter("elsewhere", checksum=True)
    dcp.async_save(
        state_at(2), checkpoint_id=url, storage_writer=writer, planner=SavePlanner()
    ).result()
    state, reader = state_at(0), StorageReader("elsewhere", verify=True)
    dcp.load(state, checkpoint_id=url, storage_reader=reader, planner=LoadPlanner())
    assert state["step"] == 2
    assert torch.equal(state["w"].to_local(), share_at(2, dist.get_rank()))
    shared = load_rank(url, {"w": 0}, group=dist.group.WORLD)
    assert torch.equal(shared["w"], share_at(2, dist.get_rank()))


def save(url):
    dcp.save(state_at(3), storage_writer=StorageWriter(url), planner=SavePlanner())


if __name__ == "__main__":
    program, url, rank, meeting_place = sys.argv[1:]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(seconds=100)
    dist.init_process_group("gloo", meeting_place, timeout, 2, int(rank))
    globals()[program](url)
    dist.barrier()
    dist.destroy_process_group()
