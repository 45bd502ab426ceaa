"""Saving and loading a model with its Adam state."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import inputs
from case import Case, Digest, digest_tensors, flush
from meter import Meter


def _save_after_a_step(model: Any, path: Path) -> None:
    import torch

    optimizer = torch.optim.Adam(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save({**parts, "rng": torch.get_rng_state(), "step": 1}, path)


@inputs.kept_as("training.pt")
def training_state(path: Path) -> None:
    """168 million f32 weights and their two moments make 2.02 GB."""
    import torch

    torch.manual_seed(0)
    layer = partial(torch.nn.TransformerEncoderLayer, 1024, 16, 4096)
    layers = [torch.nn.Embedding(16384, 1024), *(layer() for _ in range(12))]
    _save_after_a_step(torch.nn.Sequential(*layers), path)


@inputs.kept_as("training-small.pt")
def small_training_state(path: Path) -> None:
    """With the generator's state, its 17 tensors make 10 KB."""
    import torch

    torch.manual_seed(0)
    _save_after_a_step(torch.nn.Sequential(torch.nn.Linear(14, 14), torch.nn.Linear(14, 14)), path)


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


def _torch_save(is_ours: bool, durable: bool, is_atomic: bool) -> Callable[[Any, Path], object]:
    """Return `torch.save` as an unchanged script has it, or torch's own made as durable."""
    if is_ours:
        import tensorkeep

        tensorkeep.install(torch=True, durable=durable)
    import torch

    def save_and_flush(state: Any, path: Path) -> None:
        written = path.with_suffix(".tmp") if is_atomic else path
        torch.save(state, written)
        flush(written)
        if is_atomic:
            os.replace(written, path)
            flush(path.parent)

    return save_and_flush if durable and not is_ours else torch.save


def redirected_save(
    is_ours: bool, meter: Meter, count: int, durable: bool, is_atomic: bool = False
) -> Digest:
    save_state = _torch_save(is_ours, durable, is_atomic)
    import torch

    state = torch.load(meter.source)
    with meter.timed():
        for _ in range(count):
            save_state(state, meter.output)
    return lambda: _digest(torch.load(meter.output))


def redirected_load(
    is_ours: bool, meter: Meter, count: int, is_pickle: bool, **options: bool
) -> Digest:
    save_state = _torch_save(is_ours, durable=True, is_atomic=False)
    import torch

    if not is_pickle:
        save_state(torch.load(meter.source, mmap=True), meter.output)
        meter.also_read.append(meter.output)
    with meter.timed():
        for _ in range(count):
            state = torch.load(meter.source if is_pickle else meter.output, **options)  # type: ignore[arg-type]
    return partial(_digest, state)


def _saving(key: str, title: str, count: int, durable: bool, target: str) -> Case:
    work = partial(redirected_save, count=count, durable=durable)
    is_small = count > 1
    peer = "torch's own" if not durable else "torch's own, `fsync`" + ", rename, `fsync`" * is_small
    return Case(
        key,
        title,
        small_training_state if is_small else training_state,
        partial(work, True),
        {peer: partial(work, False, is_atomic=is_small)},
        target,
        others={"torch's own and one `fsync`, not atomic": partial(work, False)}
        if is_small and durable
        else {},
        large=not is_small,
    )


def _loading(key: str, title: str, count: int, is_pickle: bool, target: str) -> Case:
    work = partial(redirected_load, count=count, is_pickle=is_pickle)
    return Case(
        key,
        title,
        small_training_state if count > 1 else training_state,
        partial(work, True),
        {
            "torch's own": partial(work, False),
            "torch's own, `weights_only=False`": partial(work, False, weights_only=False),
        },
        target,
        large=count == 1,
    )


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
    _saving("torch-save", "Redirected `torch.save`, 2 GB with Adam state", 1, True, "2.5x"),
    _loading("torch-load", "Redirected `torch.load` of that file, warm", 1, False, "4x"),
    _loading("torch-load-old", "Redirected `torch.load` of it as a pickle, warm", 1, True, "3x"),
    _saving(
        "torch-save-small", "Redirected `torch.save`, 10 KB, 200 times", 200, True, "no slower"
    ),
    _saving("torch-save-quick", "The same with `--no-sync`, 1,000 times", 1000, False, "no slower"),
    _loading(
        "torch-load-small", "Redirected `torch.load`, 10 KB, 1,000 times", 1000, False, "no slower"
    ),
    _loading("torch-load-small-old", "The same as a pickle", 1000, True, "no slower"),
]
