"""Reading the files that a server has chosen, without the tensors that this rank skips."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

import tensorkeep
import tensorkeep.torch
from tensorkeep._serving.mirror import url_behind

Weights = Iterator[tuple[str, torch.Tensor]]
NameRule = Callable[[str], bool]

_BATCH_BYTES = 128 << 20


def is_mirrored(files: Iterable[str]) -> bool:
    return any(url_behind(file) for file in files)


def read_weights(
    files: Sequence[str], device: str | int, skip_rules: Iterable[NameRule | None] = ()
) -> Weights:
    """Yield each tensor that no rule skips, in the order of `files` and then in storage order."""
    sources = [url_behind(file) or file for file in files]
    rules = [rule for rule in skip_rules if rule]
    if rules:
        return _read_batches(_batches(sources, device, rules), ahead=device == "cpu")
    return tensorkeep.torch.iterate_weights(sources, device)


def _batches(
    sources: list[str], device: str | int, rules: list[NameRule]
) -> Iterator[tuple[tensorkeep.Checkpoint, list[str]]]:
    for source in sources:
        model = tensorkeep.open(source, "pt", device)
        names: list[str] = []
        size = 0
        for name, tensor in model.items():
            if any(rule(name) for rule in rules):
                continue
            names.append(name)
            size += tensor.nbytes
            if size >= _BATCH_BYTES:
                yield model, names
                names, size = [], 0
        if names:
            yield model, names


def _read_batches(
    batches: Iterable[tuple[tensorkeep.Checkpoint, list[str]]], ahead: bool
) -> Weights:
    """A GPU's current device and stream belong to the caller's thread, so it is not read ahead."""
    ready: dict[str, torch.Tensor] = {}
    with ThreadPoolExecutor(1) as thread:
        for model, names in batches:
            coming = thread.submit(model.load, names=names) if ahead else None
            yield from _drain(ready)
            ready = coming.result() if coming else model.load(names=names)
    yield from _drain(ready)


def _drain(tensors: dict[str, torch.Tensor]) -> Weights:
    for name in list(tensors):
        yield name, tensors.pop(name)
