"""Saving and loading a model with its Adam state."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import inputs
from case import Case, Digest, digest_tensors, flush
from meter import Meter


@inputs.kept_as("training.pt")
def training_state(path: Path) -> None:
    """168 million f32 weights and their two moments make 2.02 GB."""
    import torch

    torch.manual_seed(0)
    layer = partial(torch.nn.TransformerEncoderLayer, 1024, 16, 4096)
    model = torch.nn.Sequential(torch.nn.Embedding(16384, 1024), *(layer() for _ in range(12)))
    optimizer = torch.optim.Adam(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save({**parts, "rng": torch.get_rng_state(), "step": 1}, path)


def _digest(state: dict[str, Any]) -> str:
    moments = {
        f"{index}.{name}": tensor
        for index, entry in state["optimizer"]["state"].items()
        for name, tensor in entry.items()
    }
    tensors = digest_tensors({**state["model"], **moments, "rng": state["rng"]})
    rest = state["optimizer"]["param_groups"], state["step"]
    return hashlib.sha256(f"{tensors} {rest}".encode()).hexdigest()


def _functions(package: str) -> tuple[Callable[[Any, Path], object], Callable[[Path], Any]]:
    """Return a durable save, and a load."""
    import torch

    if package == "tensorkeep":
        from tensorkeep.torch import load_state, save_state

        return save_state, load_state

    def save_and_flush(state: Any, path: Path) -> None:
        torch.save(state, path)
        flush(path)

    return save_and_flush, torch.load


def save(package: str, meter: Meter) -> Digest:
    import torch

    save_durably, load_back = _functions(package)
    state = torch.load(meter.source)
    with meter.timed():
        save_durably(state, meter.output)
    return lambda: _digest(load_back(meter.output))


def save_in_background(meter: Meter) -> Digest:
    import torch

    from tensorkeep.torch import load_state, save_state

    state = torch.load(meter.source)
    with meter.timed():
        pending = save_state(state, meter.output, blocking=False)
    pending.wait()
    return lambda: _digest(load_state(meter.output))


def load(package: str, meter: Meter) -> Digest:
    import torch

    save_durably, load_back = _functions(package)
    save_durably(torch.load(meter.source, mmap=True), meter.output)
    meter.also_read.append(meter.output)
    with meter.timed():
        state = load_back(meter.output)
    return partial(_digest, state)


CASES = [
    Case(
        "save-state",
        "`save_state`, 2 GB with Adam state",
        training_state,
        partial(save, "tensorkeep"),
        {"`torch.save` and `fsync`": partial(save, "torch")},
        "2x",
        others={"tensorkeep, until `blocking=False` returns": save_in_background},
    ),
    Case(
        "load-state",
        "`load_state`, 2 GB with Adam state, warm",
        training_state,
        partial(load, "tensorkeep"),
        {"`torch.load`": partial(load, "torch")},
        "3x",
    ),
]
