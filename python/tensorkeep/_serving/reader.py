"""Reading the files that a server has chosen, without the tensors that this rank skips."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

import tensorkeep.torch
from tensorkeep._serving.mirror import url_behind

Weights = Iterator[tuple[str, torch.Tensor]]
NameRule = Callable[[str], bool]


def is_mirrored(files: Iterable[str]) -> bool:
    return any(url_behind(file) for file in files)


def read_weights(
    files: Sequence[str], device: str | int, skip_rules: Iterable[NameRule | None] = ()
) -> Weights:
    """Yield each tensor that no rule skips, in the order of `files` and then in storage order."""
    sources = [url_behind(file) or file for file in files]
    rules = [rule for rule in skip_rules if rule]
    keep = (lambda name: not any(rule(name) for rule in rules)) if rules else None
    return tensorkeep.torch.iterate_weights(sources, device, keep=keep)
