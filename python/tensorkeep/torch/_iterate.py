"""Weights one at a time, as vLLM's loaders take them."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from tensorkeep._checkpoint import open_options
from tensorkeep._dtypes import cast_target
from tensorkeep._frameworks import parse_device
from tensorkeep._native import Catalog
from tensorkeep._typing import Path
from tensorkeep.torch._loading import load_tensors

_BATCH_BYTES = 128 << 20


def _batches(
    paths: Iterable[Path], cast_to: str | None, verify: bool
) -> Iterator[tuple[Catalog, list[str]]]:
    for path in paths:
        catalog = Catalog.open(path, open_options(verify=verify))
        catalog = catalog.cast(cast_to) if cast_to else catalog
        names: list[str] = []
        size = 0
        for name in catalog.keys():
            names.append(name)
            size += catalog.describe(name)[2]
            if size >= _BATCH_BYTES:
                yield catalog, names
                names, size = [], 0
        if names:
            yield catalog, names


def iterate_weights(
    paths: Path | Iterable[Path],
    device: str | int | torch.device = "cpu",
    *,
    dtype: torch.dtype | str | None = None,
    verify: bool = False,
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield `(name, tensor)` in storage order from a model, or from a list of its files.

    Each tensor owns its memory. The next 128 MB are read while the caller uses these.
    """
    place = parse_device(device)
    batches = _batches(
        [paths] if isinstance(paths, str | bytes | os.PathLike) else paths,
        cast_target(dtype),
        verify,
    )
    ready: dict[str, torch.Tensor] = {}
    with ThreadPoolExecutor(1) as reader:
        for catalog, names in batches:
            # A device's current stream belongs to this thread, so only the host is read ahead.
            coming = reader.submit(load_tensors, catalog, place, names) if place == "cpu" else None
            yield from ((name, ready.pop(name)) for name in list(ready))
            ready = coming.result() if coming else load_tensors(catalog, place, names)
    yield from ((name, ready.pop(name)) for name in list(ready))
