"""Reading a catalog into new tensors on any device."""

import contextlib
import traceback
from collections.abc import Iterator

import torch

from tensorkeep._errors import SafetensorError
from tensorkeep._native import Catalog
from tensorkeep.torch import _gpu
from tensorkeep.torch._fill import fill, torch_shape
from tensorkeep.torch._tensors import DTYPES, adapter_for


def free_after(error: BaseException) -> None:
    """Free what a failed load took. The error's traceback would otherwise keep its tensors."""
    traceback.clear_frames(error.__traceback__)
    _gpu.release_pinned_memory()
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.empty_cache()


@contextlib.contextmanager
def freed_on_failure() -> Iterator[dict[str, torch.Tensor]]:
    """Give a dict to load into, which a failure empties."""
    tensors: dict[str, torch.Tensor] = {}
    try:
        yield tensors
    except BaseException as error:
        tensors.clear()
        free_after(error)
        raise


def allocate(catalog: Catalog, name: str, device: str | int) -> torch.Tensor:
    code, shape, _ = catalog.describe(name)
    return allocate_shaped(name, code, shape, device)


def allocate_shaped(
    name: str, code: str, shape: list[int], device: torch.device | str | int
) -> torch.Tensor:
    if code not in DTYPES:
        raise SafetensorError(f"tensor {name!r}: torch has no type for {code}")
    try:
        return torch.empty(torch_shape(code, shape), dtype=DTYPES[code], device=device)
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
