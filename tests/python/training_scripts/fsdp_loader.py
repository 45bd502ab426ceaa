"""Reads a checkpoint, and a new copy of it, as Lightning's FSDP strategy does. That needs a GPU."""

import sys

import common  # noqa: F401
import torch
from lightning.pytorch.strategies import fsdp

old = fsdp._lazy_load(sys.argv[1])
torch.save(old, sys.argv[2])
new = fsdp._materialize_tensors(fsdp._lazy_load(sys.argv[2]))
torch.testing.assert_close(new["state_dict"], torch.load(sys.argv[1])["state_dict"], rtol=0, atol=0)
assert new["hyper_parameters"] == old["hyper_parameters"]
