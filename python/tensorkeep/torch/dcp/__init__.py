"""PyTorch Distributed Checkpoint in safetensors files, with no pickle. See docs/ranks.md."""

from tensorkeep.torch.dcp._planners import LoadPlanner, SavePlanner
from tensorkeep.torch.dcp._reader import StorageReader
from tensorkeep.torch.dcp._writer import StorageWriter

__all__ = ["LoadPlanner", "SavePlanner", "StorageReader", "StorageWriter"]
