"""Weights one at a time, as vLLM's loaders take them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from tensorkeep._dtypes import cast_target
from tensorkeep._frameworks import parse_device
from tensorkeep._native import Catalog
from tensorkeep._options import open_options
from tensorkeep._typing import Adapters, Target
from tensorkeep.torch._queue import TensorQueue, Ticket, size_of

# The next file is opened when this little is left, so that reading does not pause between files.
_QUEUED_BYTES = 256 << 20
_MOST_OPEN_FILES = 4


def _catalogs(paths: Any, cast_to: str | None, options: dict[str, Any]) -> Iterable[Catalog]:
    if isinstance(paths, str | bytes | os.PathLike) or hasattr(paths, "read"):
        return [Catalog.open(paths, options)]
    if options["adapters"]:
        # Every tensor of an adapter must find its weight, in whichever file that is.
        return [Catalog.open(list(paths), options)]
    if cast_to is None:
        # Stored values are the same whatever the other files hold, so each is opened in its turn.
        return (Catalog.open(path, options) for path in paths)
    return Catalog.open_each(list(paths), options)


def _kept(catalog: Catalog, keep: Callable[[str], bool]) -> Catalog:
    shapes = {name: catalog.describe(name)[1] for name in catalog.keys() if keep(name)}
    return catalog.parts([(name, name, [0] * len(shape), shape) for name, shape in shapes.items()])


def _in_turn(
    queue: TensorQueue, catalogs: Iterable[Catalog]
) -> Iterator[tuple[Ticket, Ticket | None]]:
    """Queue each file in good time, and yield each ticket with the one after it."""
    tickets: deque[Ticket] = deque()
    # The last key of each file that is open.
    ends: deque[int] = deque()
    queued = 0

    def next_pair() -> tuple[Ticket, Ticket | None]:
        nonlocal queued
        ticket = tickets.popleft()
        queued -= size_of(ticket)
        if ticket.key == ends[0]:
            ends.popleft()
        return ticket, tickets[0] if tickets else None

    for catalog in filter(len, catalogs):
        added = queue.add(catalog)
        tickets += added
        ends.append(added[-1].key)
        queued += sum(map(size_of, added))
        while len(ends) >= _MOST_OPEN_FILES or (
            tickets and queued - size_of(tickets[0]) > _QUEUED_BYTES
        ):
            yield next_pair()
    while tickets:
        yield next_pair()


def iterate_weights(
    paths: Target | Iterable[Target],
    device: str | int | torch.device = "cpu",
    *,
    dtype: torch.dtype | str | None = None,
    verify: bool = False,
    variant: str | None = None,
    keep: Callable[[str], bool] | None = None,
    adapters: Adapters = None,
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield `(name, tensor)` in storage order from a model, or from a list of its files.

    `dtype` casts as in `load_file`, and `adapters` are merged as in `open`. Both take the files of
    a list for the shards of one model. With `keep`, a tensor is read only if that returns true for
    its name. Each tensor owns its memory, and the next ones are read while the caller uses it.
    """
    place, cast_to = parse_device(device, current=True), cast_target(dtype)
    options = open_options(verify=verify, variant=variant, adapters=adapters)
    catalogs = _catalogs(paths, cast_to, options)
    if cast_to:
        catalogs = (each.cast(cast_to) for each in catalogs)
    if keep:
        catalogs = (_kept(each, keep) for each in catalogs)
    queue, is_early = TensorQueue(place), True
    try:
        for ticket, following in _in_turn(queue, catalogs):
            yield ticket.catalog.name(ticket.position), queue.take(ticket, following)
        is_early = False
    finally:
        queue.close(is_early=is_early)
