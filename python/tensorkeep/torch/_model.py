"""Whole models, whose weights may be tied."""

import torch

from tensorkeep._typing import Backend, Metadata, Path
from tensorkeep.torch._files import check_all_savable, load_file, save_file
from tensorkeep.torch._sharing import duplicate_names


def save_model(
    model: torch.nn.Module,
    filename: Path,
    metadata: Metadata = None,
    force_contiguous: bool = True,
    *,
    durable: bool = True,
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
                f"You are trying to save a non contiguous tensor: `{name}`. "
                "Make it contiguous, or use save_model(..., force_contiguous=True)."
            )
    save_file(tensors, filename, metadata, durable=durable)


def load_model(
    model: torch.nn.Module,
    filename: Path,
    strict: bool = True,
    device: str | int | torch.device = "cpu",
    *,
    backend: Backend = None,
) -> tuple[set[str], list[str]]:
    """Load a file into a model, and return the missing and the unexpected names.

    A tied weight needs only one of its names in the file. With `strict`, any missing or
    unexpected name is an error.
    """
    tensors = load_file(filename, device, backend=backend)
    duplicates = duplicate_names(model.state_dict(), preferred_names=tensors)
    result = model.load_state_dict(tensors, strict=False)
    missing, unexpected = set(result.missing_keys), list(result.unexpected_keys)
    aliases = [alias for group in duplicates.values() for alias in group]
    unexpected += [alias for alias in aliases if alias not in missing]
    missing.difference_update(aliases)
    if strict and (missing or unexpected):
        lines = [f"Error(s) in loading state_dict for {type(model).__name__}:"]
        for kind, names in (("Missing", missing), ("Unexpected", set(unexpected))):
            if names:
                quoted = ", ".join(f'"{name}"' for name in sorted(names))
                lines.append(f"    {kind} key(s) in state_dict: {quoted}")
        raise RuntimeError("\n".join(lines))
    return missing, unexpected
