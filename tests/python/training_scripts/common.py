"""What the training scripts share. Like them, it knows nothing of tensorkeep."""

import argparse
import dataclasses
import enum
import os
import signal
from pathlib import Path

import numpy as np
import torch


class Activation(enum.Enum):
    TANH = "Tanh"
    GELU = "GELU"


@dataclasses.dataclass
class Shape:
    width: int = 16
    dropout: float = 0.3
    activation: Activation = Activation.GELU


def parser():
    options = argparse.ArgumentParser()
    options.add_argument("folder", type=Path)
    options.add_argument("--resume")
    options.add_argument("--die-at", type=int, default=-1)
    return options


def network(shape):
    activation = getattr(torch.nn, shape.activation.value)()
    return torch.nn.Sequential(
        torch.nn.Linear(6, shape.width),
        torch.nn.BatchNorm1d(shape.width),
        activation,
        torch.nn.Dropout(shape.dropout),
        torch.nn.Linear(shape.width, 1),
    )


def dataset():
    inputs = torch.randn(32, 6, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())


def die_if(condition):
    if condition:
        os.kill(os.getpid(), signal.SIGKILL)


def write_weights(model, path):
    np.savez(path, **{name: each.numpy() for name, each in model.state_dict().items()})
