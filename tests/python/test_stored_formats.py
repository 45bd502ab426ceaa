"""Files that earlier releases wrote. Neither they nor what is expected of them may ever change."""

import json
from argparse import Namespace
from collections import OrderedDict, defaultdict, deque
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint

import tensorkeep
from state_objects import Config, Mode, Moments
from state_support import assert_identical
from support import assert_same
from tensorkeep.torch import dcp, load_file, load_state

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = FIXTURES / "stored"
GRID = torch.arange(24.0).reshape(4, 6)
TENSORS = {"rows": GRID, "columns": -GRID.bfloat16(), "whole": torch.tensor([7, 8])}
PLAIN = {
    "step": 3,
    "big": 1 << 70,
    "rate": 0.5,
    "best": float("inf"),
    5: (None, True, "é", b"\0", 1j),
}
STATE = {"model": OrderedDict(grid=GRID, tied=GRID, view=GRID[1:3].T), "plain": PLAIN}
CONFIG = Config("run", Mode.FAST, Path("/data"))
OBJECTS = {
    "arguments": Namespace(
        dtype=torch.bfloat16, device=torch.device("cuda", 1), day=date(2027, 1, 2)
    ),
    "containers": [{1}, frozenset("a"), defaultdict(list, a=[1]), deque([1], 2), range(3)],
    "numpy": [np.dtype(">f4"), np.array(["a", "bc"])],
    "classes": [CONFIG, CONFIG, Moments(3, GRID)],
}
TRAINING = {"model": TENSORS, "step": 3}


def test_training_state_1():
    state = load_state(STORED / "state-1.safetensors")
    assert state["plain"] == PLAIN
    assert type(state["model"]) is OrderedDict
    assert_same(state["model"], STATE["model"])
    assert state["model"]["tied"] is state["model"]["grid"]
    assert state["model"]["view"].data_ptr() == state["model"]["grid"][1].data_ptr()


def test_training_state_2():
    state = load_state(STORED / "state-2.safetensors", like=OBJECTS)
    assert state.pop("generator").random() == np.random.Generator(np.random.PCG64(7)).random()
    assert torch.equal(state.pop("sparse").to_dense(), GRID)
    assert state.pop("quantized").dequantize().tolist() == GRID.tolist()
    assert vars(state.pop("with attribute")) == {"note": 1}
    assert_identical(state, OBJECTS)
    assert state["classes"][0] is state["classes"][1]


def test_checksums_1():
    assert_same(load_file(STORED / "checksums-1.safetensors", verify=True), TENSORS)


@pytest.mark.parametrize("version", [1, 2])
def test_rank_files(version):
    folder = STORED / f"ranks-{version}"
    assert json.loads((folder / "tensorkeep.pieces.json").read_text())["version"] == version
    expected = TENSORS if version == 1 else load_file(STORED / "nf4" / "model.safetensors")
    assert_same(tensorkeep.open(folder, "pt").load(), expected)


def test_distributed_checkpoint_1():
    state = {"model": {name: torch.zeros_like(each) for name, each in TENSORS.items()}, "step": 0}
    reader = dcp.StorageReader(STORED / "distributed-1")
    torch.distributed.checkpoint.load(
        state, storage_reader=reader, planner=dcp.LoadPlanner(), no_dist=True
    )
    assert_same(state["model"], TENSORS)
    assert state["step"] == 3
