"""Tensors that are read in the background, and taken one at a time."""

import contextlib
import itertools
import threading
from typing import NamedTuple

import torch

from tensorkeep import _native
from tensorkeep._errors import SafetensorError
from tensorkeep._native import Catalog, PendingUpload
from tensorkeep.torch import _gpu
from tensorkeep.torch._loading import allocate_shaped, free_after
from tensorkeep.torch._tensors import adapter_for

# A larger tensor is not sent to the device before its turn.
_EARLY_BYTES = 128 << 20


class Ticket(NamedTuple):
    catalog: Catalog
    position: int
    key: int


class _Arrival(NamedTuple):
    # A tuple drops its last item first, which waits for the copies into the tensor.
    tensor: torch.Tensor
    copies: PendingUpload


class TensorQueue:
    """Safe to share among threads."""

    def __init__(self, device: str | int, threads: int = 0) -> None:
        self._device = device
        self._first_stream = _gpu.stream_for(device)
        self._reads = _native.ReadQueue(threads, self._first_stream)
        self._keys = 0
        #: What is on its way to the device before its turn, by key.
        self._early: dict[int, _Arrival] = {}
        #: The keys whose turn has come.
        self._claimed: set[int] = set()
        self._claiming = threading.RLock()

    def add(self, catalog: Catalog) -> list[Ticket]:
        """Queue every tensor, in storage order."""
        first, self._keys = self._keys, self._keys + len(catalog)
        self._reads.add(catalog, first)
        return list(
            map(Ticket, itertools.repeat(catalog), range(len(catalog)), itertools.count(first))
        )

    def take(self, ticket: Ticket, following: Ticket | None = None) -> torch.Tensor:
        """On a GPU, the copies of `following` go on while the caller uses the result."""
        try:
            if self._first_stream is None:
                tensor: torch.Tensor = self._reads.take(*ticket, adapter_for(self._device))
                return tensor
            return self._upload(
                ticket, following, _gpu.stream_for(self._device) or self._first_stream
            )
        except BaseException as error:
            self._abandon_early()
            self._reads.pause()
            free_after(error)
            raise

    def close(self, *, is_early: bool) -> None:
        self._abandon_early()
        self._reads.clear()
        if is_early and self._first_stream is not None:
            _gpu.release_pinned_memory()

    def _start(self, ticket: Ticket, stream: _gpu.Stream) -> _Arrival:
        catalog, position, _ = ticket
        shape = catalog.slice_shape(position, ..., adapter_for("cpu")) or []
        tensor = allocate_shaped(
            catalog.name(position), catalog.dtype(position), shape, self._device
        )
        return _Arrival(
            tensor, self._reads.upload(*ticket, (tensor.data_ptr(), tensor.nbytes, stream))
        )

    def _start_early(self, ticket: Ticket, stream: _gpu.Stream) -> None:
        # After a failure, it fails again in its own turn.
        with self._claiming, contextlib.suppress(SafetensorError, torch.cuda.OutOfMemoryError):
            if not self._early and ticket.key not in self._claimed:
                self._early[ticket.key] = self._start(ticket, stream)

    def _upload(
        self, ticket: Ticket, following: Ticket | None, stream: _gpu.Stream
    ) -> torch.Tensor:
        with self._claiming:
            self._claimed.add(ticket.key)
            arrival = self._early.pop(ticket.key, None)
        arrival = arrival or self._start(ticket, stream)
        try:
            if following and size_of(following) <= _EARLY_BYTES:
                self._start_early(following, stream)
            arrival.copies.finish()
        finally:
            arrival.copies.abandon()
        return arrival.tensor

    def _abandon_early(self) -> None:
        early, self._early = self._early, {}
        for arrival in list(early.values()):
            arrival.copies.abandon()


def size_of(ticket: Ticket) -> int:
    start, end = ticket.catalog.data_offsets(ticket.position)
    return end - start
