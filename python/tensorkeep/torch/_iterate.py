"""Weights one at a time, as vLLM's loaders take them."""

import functools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from tensorkeep._checkpoint import open_options
from tensorkeep._dtypes import cast_target
from tensorkeep._frameworks import materialize, parse_device
from tensorkeep._native import Catalog
from tensorkeep._typing import Target

_BATCH_BYTES = 128 << 20


def _catalogs(paths: Any, cast_to: str | None, options: dict[str, Any]) -> Iterable[Catalog]:
    if isinstance(paths, str | bytes | os.PathLike) or hasattr(paths, "read"):
        return [Catalog.open(paths, options)]
    if cast_to is None:
        # Stored values are the same whatever the other files hold, so each is opened in its turn.
        return (Catalog.open(path, options) for path in paths)
    return Catalog.open_each(list(paths), options)


def _batches(
    catalogs: Iterable[Catalog], cast_to: str | None
) -> Iterator[tuple[Catalog, list[str]]]:
    for stored in catalogs:
        catalog = stored.cast(cast_to) if cast_to else stored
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
    paths: Target | Iterable[Target],
    device: str | int | torch.device = "cpu",
    *,
    dtype: torch.dtype | str | None = None,
    verify: bool = False,
    variant: str | None = None,
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield `(name, tensor)` in storage order from a model, or from a list of its files.

    `dtype` casts as in `load_file`, and takes the files of a list for the shards of one model.
    Each tensor owns its memory. The next 128 MB are read while the caller uses these.
    """
    place, cast_to = parse_device(device, current=True), cast_target(dtype)
    batches = _batches(
        _catalogs(paths, cast_to, open_options(verify=verify, variant=variant)), cast_to
    )
    ready: dict[str, torch.Tensor] = {}
    with ThreadPoolExecutor(1) as reader:
        for catalog, names in batches:
            read = functools.partial(materialize, catalog, "pt", place, names=names)
            # A device's current stream belongs to this thread, so only the host is read ahead.
            coming = reader.submit(read) if place == "cpu" else None
            yield from ((name, ready.pop(name)) for name in list(ready))
            ready = coming.result() if coming else read()
    yield from ((name, ready.pop(name)) for name in list(ready))
