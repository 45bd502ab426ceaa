"""Saving whole models, whose weights may be tied."""

import torch

from tensorkeep._errors import printable
from tensorkeep._typing import Metadata, Target
from tensorkeep.torch._files import check_all_savable, save_file
from tensorkeep.torch._sharing import duplicate_names


def save_model(
    model: torch.nn.Module,
    filename: Target,
    metadata: Metadata = None,
    force_contiguous: bool = True,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Save a model's state. Tied weights are stored once, and the metadata names their aliases.

    With `force_contiguous=False`, a tensor that is not contiguous is an error.
    """
    tensors = dict(model.state_dict())
    check_all_savable(tensors)
    aliases = {alias: kept for kept, group in duplicate_names(tensors).items() for alias in group}
    for alias in aliases:
        del tensors[alias]
    if aliases:
        metadata = {**aliases, **(metadata or {})}
    for name, tensor in tensors.items():
        if not force_contiguous and not tensor.is_contiguous():
            raise ValueError(
                f"You are trying to save a non contiguous tensor: `{printable(name)}`. "
                "Make it contiguous, or use save_model(..., force_contiguous=True)."
            )
    save_file(tensors, filename, metadata, durable=durable, checksum=checksum)
