"""Writing a file so that it appears only whole: what every kind of file system has in common."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from fsspec.spec import AbstractBufferedFile

from tensorkeep._stores.faults import StoreError
from tensorkeep._stores.systems import System, forget_listings, fresh_info

#: What an upload holds in memory, and sends as several parts at once, where it can.
BATCH_BYTES = 64 << 20
_PART_BYTES = 8 << 20
# S3's limit, which is the lowest.
_MOST_PARTS = 10_000


class TakenError(StoreError):
    def __init__(self) -> None:
        super().__init__(
            "unavailable", "another save has just written it. Save again once that has ended"
        )


class Upload:
    """Takes a file's bytes in order. A subclass says where they go, and how they get their name."""

    def __init__(self, system: System, path: str, durable: bool, expects_new: bool) -> None:
        self._system, self._path = system, path
        self._durable, self._expects_new = durable, expects_new
        self._size = self._written = 0
        self._part_bytes = _PART_BYTES
        #: The file object that the subclass writes to, if it has one.
        self._file: Any = None
        self._has_begun = self._is_sent = self._has_ended = False
        self._process = os.getpid()
        # A write that its caller has given up on may still be running at the `discard`.
        self._lock = threading.Lock()

    def _begin(self, fs: Any) -> None:
        raise NotImplementedError

    def _take(self, fs: Any, data: bytes) -> None:
        raise NotImplementedError

    def _send_rest(self, fs: Any) -> None:
        raise NotImplementedError

    def _publish(self, fs: Any) -> None:
        raise NotImplementedError

    def _abandon(self, fs: Any) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def _step(self) -> Iterator[Any]:
        if os.getpid() != self._process:
            raise StoreError(
                "invalid_argument", "its save belongs to the process that this one was forked from"
            )
        with self._lock, self._system.using("write it") as fs:
            if self._has_ended:
                raise StoreError("invalid_argument", "this save has ended. Start a new one")
            try:
                if not self._has_begun:
                    self._has_begun = True
                    self._begin(fs)
                self._mark_closed(False)
                yield fs
            finally:
                self._mark_closed(True)

    def _mark_closed(self, is_closed: bool) -> None:
        """An open file commits what it has when it is collected: at exit, or in a forked child."""
        if isinstance(self._file, AbstractBufferedFile):
            self._file.closed = is_closed

    def prepare(self, size: int) -> None:
        self._size = size
        self._part_bytes = max(1, -(-size // (_MOST_PARTS * _PART_BYTES))) * _PART_BYTES

    def write(self, offset: int, data: bytes) -> None:
        if offset != self._written or offset + len(data) > self._size:
            raise StoreError("invalid_argument", "fsspec's files must be written front to back")
        if not data:
            return
        with self._step() as fs:
            self._take(fs, data)
            self._written += len(data)
        # At once, or each shard of a model would keep its last bytes in memory.
        if self._written == self._size:
            self.prepare_commit()

    def prepare_commit(self) -> None:
        if self._written != self._size:
            raise StoreError(
                "invalid_argument",
                f"only {self._written:,} of its {self._size:,} bytes are written",
            )
        with self._step() as fs:
            if not self._is_sent:
                self._send_rest(fs)
                self._is_sent = True

    def commit(self) -> None:
        with self._step() as fs:
            if self._expects_new and fresh_info(fs, self._path) is not None:
                raise TakenError
            self._publish(fs)
            self._has_ended = True
            forget_listings(fs, self._path)

    def discard(self) -> None:
        if os.getpid() != self._process:
            return
        with self._lock:
            must_abandon, self._has_ended = self._has_begun and not self._has_ended, True
            if must_abandon:
                with self._system.using("abandon it") as fs:
                    self._abandon(fs)
