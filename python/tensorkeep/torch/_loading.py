"""Reading a catalog into new tensors on any device."""

import contextlib
import traceback
from collections.abc import Iterator

import torch

from tensorkeep._errors import SafetensorError
from tensorkeep._native import Catalog
from tensorkeep.torch import _gpu
from tensorkeep.torch._fill import fill, stored_shape
from tensorkeep.torch._tensors import DTYPES, adapter_for


@contextlib.contextmanager
def freed_on_failure() -> Iterator[dict[str, torch.Tensor]]:
    """Give a dict to load into. An exception's traceback would otherwise keep its memory taken."""
    tensors: dict[str, torch.Tensor] = {}
    try:
        yield tensors
    except BaseException as error:
        tensors.clear()
        traceback.clear_frames(error.__traceback__)
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.empty_cache()
        raise


def allocate(catalog: Catalog, name: str, device: str | int) -> torch.Tensor:
    code = catalog.describe(name)[0]
    if code not in DTYPES:
        raise SafetensorError(f"tensor {name!r}: torch has no type for {code}")
    try:
        return torch.empty(stored_shape(catalog, name), dtype=DTYPES[code], device=device)
    except torch.cuda.OutOfMemoryError as error:
        raise type(error)(f"Out of memory on {device} at tensor {name!r}. {error}") from None


def load_tensors(
    catalog: Catalog, device: str | int, cast_to: str | None, names: list[str] | None
) -> dict[str, torch.Tensor]:
    """torch's part of `materialize`."""
    has_ring = _gpu.stream_for(device) is not None
    if device == "cpu" and not has_ring:
        return catalog.tensors(adapter_for(device), cast_to, names)
    with freed_on_failure() as tensors:
        if not has_ring:
            return catalog.tensors(adapter_for(device), cast_to, names)
        catalog = catalog.cast(cast_to) if cast_to else catalog
        for name in catalog.keys() if names is None else names:
            tensors[name] = allocate(catalog, name, device)
        fill(catalog, tensors)
    return tensors
