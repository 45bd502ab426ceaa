"""Writing a file so that it appears only whole. Each kind of file system needs its own way."""

import contextlib
import os
import secrets
import threading
from collections.abc import Iterator
from typing import Any

from fsspec.spec import AbstractBufferedFile

from tensorkeep._stores.faults import StoreError, scrubbed
from tensorkeep._stores.reading import version_of
from tensorkeep._stores.systems import System, forget_listings, fresh_info, is_a, is_from, overrides

_BLOCK_BYTES = 16 << 20
# S3 takes 10,000.
_MOST_BLOCKS = 9_000
_TAKEN = "another save has just written it. Save again once that has ended"


def has_buckets(kind: type) -> bool:
    """Here a folder is only a prefix, and `makedirs` would create a bucket."""
    return is_from(kind, "s3fs", "gcsfs", "adlfs")


def can_write(kind: type) -> bool:
    return has_buckets(kind) or overrides(kind, "mv", "_mv", "mv_file", "cp_file", "_cp_file")


def remove_file(fs: Any, path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        try:
            fs.rm_file(path)
        except NotImplementedError:
            if any(mark in path for mark in "*?["):  # `rm` would take it for a pattern
                raise
            fs.rm(path)
    forget_listings(fs, path)


class Upload:
    """Takes a file's bytes in order. A subclass says where they go, and how they get their name."""

    def __init__(self, system: System, path: str, durable: bool, expects_new: bool) -> None:
        self._system, self._path = system, path
        self._durable, self._expects_new = durable, expects_new
        self._size = self._written = 0
        self._file: Any = None
        self._is_sent = self._is_discarded = False
        self._process = os.getpid()
        # A write that its caller has given up on may still be running at the `discard`.
        self._lock = threading.Lock()

    def _open(self, fs: Any, block_size: int) -> Any:
        raise NotImplementedError

    def _send_rest(self, fs: Any) -> None:
        self._file.close()

    def _publish(self, fs: Any) -> None:
        raise NotImplementedError

    def _abandon(self, fs: Any) -> None:
        self._file.discard()

    @contextlib.contextmanager
    def _step(self) -> Iterator[Any]:
        if os.getpid() != self._process:
            raise StoreError(
                "invalid_argument", "its save belongs to the process that this one was forked from"
            )
        with self._lock, self._system.using("write it") as fs:
            if self._is_discarded:
                raise StoreError("invalid_argument", "this save has ended. Start a new one")
            self._mark_closed(False)
            try:
                yield fs
            except FileExistsError:
                if self._expects_new:
                    raise StoreError("unavailable", _TAKEN) from None
                raise
            finally:
                self._mark_closed(True)

    def _mark_closed(self, is_closed: bool) -> None:
        """An open file commits what it has when it is collected: at exit, or in a forked child."""
        if isinstance(self._file, AbstractBufferedFile):
            self._file.closed = is_closed

    def _opened(self, fs: Any) -> Any:
        if self._file is None:
            blocks = -(-self._size // (_MOST_BLOCKS * _BLOCK_BYTES))
            self._file = self._open(fs, max(blocks, 1) * _BLOCK_BYTES)
        return self._file

    def prepare(self, size: int) -> None:
        self._size = size

    def write(self, offset: int, data: bytes) -> None:
        if offset != self._written or offset + len(data) > self._size:
            raise StoreError("invalid_argument", "fsspec's files must be written front to back")
        if not data:
            return
        with self._step() as fs:
            count = self._opened(fs).write(data)
            if count not in (None, len(data)):
                raise OSError(f"it took {count:,} of {len(data):,} bytes")
            self._written += len(data)
        # At once, or each shard of a model would keep its last block in memory.
        if self._written == self._size:
            self.prepare_commit()

    def prepare_commit(self) -> None:
        if self._written != self._size:
            raise StoreError(
                "invalid_argument", f"only {self._written:,} of its {self._size:,} bytes are written"
            )
        with self._step() as fs:
            if not self._is_sent:
                self._opened(fs)
                self._send_rest(fs)
                self._is_sent = True

    def commit(self) -> None:
        with self._step() as fs:
            if self._expects_new and fresh_info(fs, self._path) is not None:
                raise StoreError("unavailable", _TAKEN)
            self._publish(fs)
            self._file = None
            forget_listings(fs, self._path)

    def discard(self) -> None:
        if os.getpid() != self._process:
            return
        with self._lock:
            self._is_discarded = True
            if self._file is not None:
                with self._system.using("abandon it") as fs:
                    self._abandon(fs)

    def _open_in_place(self, fs: Any, block_size: int, *, autocommit: bool) -> Any:
        # `open` would add the file to the transaction that all users of the file system share.
        if self._expects_new:
            with contextlib.suppress(NotImplementedError):  # older releases lack the mode
                return fs._open(self._path, mode="xb", block_size=block_size, autocommit=autocommit)
        return fs._open(self._path, mode="wb", block_size=block_size, autocommit=autocommit)


class _S3Upload(Upload):
    """A multipart upload, which `close` fills and `commit` completes."""

    def _open(self, fs: Any, block_size: int) -> Any:
        return self._open_in_place(fs, block_size, autocommit=False)

    def _publish(self, fs: Any) -> None:
        self._file.commit()


class _AzureUpload(Upload):
    """adlfs ignores `autocommit`. It stages blocks, and `close` makes them the blob."""

    def _open(self, fs: Any, block_size: int) -> Any:
        return self._open_in_place(fs, block_size, autocommit=True)

    def _send_rest(self, fs: Any) -> None:
        if held := self._file.buffer.tell():
            self._file.blocksize = held  # `flush` sends only whole blocks
            self._file.flush()

    def _publish(self, fs: Any) -> None:
        self._file.close()


class _MovedUpload(Upload):
    """A hidden file beside the target, which is then moved over it.

    Many file systems ignore `autocommit=False`, and empty the old file when it is opened. Those
    include gcsfs, in a zonal bucket.
    """

    _temporary = ""

    def _open(self, fs: Any, block_size: int) -> Any:
        folder, slash, _ = self._path.rpartition("/")
        if not has_buckets(type(fs)):
            if (fresh_info(fs, self._path) or {}).get("type") == "directory":
                raise StoreError("invalid_argument", "this is a folder. Name a file in it")
            if folder and fresh_info(fs, folder) is None:
                fs.makedirs(folder, exist_ok=True)
        self._temporary = f"{folder}{slash}.tensorkeep-{secrets.token_hex(8)}.tmp"
        return fs.open(self._temporary, "wb", block_size=block_size, autocommit=True)

    def _send_rest(self, fs: Any) -> None:
        if self._durable and is_a(type(fs), "LocalFileSystem"):
            self._file.flush()
            os.fsync(self._file.fileno())
        self._file.close()
        stored = (fresh_info(fs, self._temporary) or {"size": 0}).get("size")
        if stored not in (None, self._size):
            raise OSError(f"it stored {stored:,} of {self._size:,} bytes")

    def _move(self, fs: Any) -> None:
        if overrides(type(fs), "mv_file"):
            fs.mv_file(self._temporary, self._path)
        elif overrides(type(fs), "mv", "_mv"):
            fs.mv(self._temporary, self._path)
        else:  # as the default `mv` does, but that takes brackets for a pattern
            fs.cp_file(self._temporary, self._path)
            remove_file(fs, self._temporary)
        # WebHDFS says nothing when it refuses to replace a file.
        if fresh_info(fs, self._temporary) is not None:
            raise OSError("the file system did not move the new file over the old one")

    def _publish(self, fs: Any) -> None:
        before = version_of(fresh_info(fs, self._path))
        try:
            self._move(fs)
        except Exception as error:
            # A move that copies can fail halfway. The hidden file is then the only whole one.
            file, self._file = self._file, None
            with contextlib.suppress(Exception):
                now = version_of(fresh_info(fs, self._path))
                if now == before and (now is None or len(now) > 1):
                    self._file = file
            if self._file is not None:
                raise
            raise StoreError(
                "unavailable",
                f"cannot give the new file its name ({scrubbed(error, self._system.secrets)}). If "
                f"{self._temporary.rpartition('/')[2]} is in its folder, that is the whole new "
                "file: rename it, or save again",
            ) from None

    def _abandon(self, fs: Any) -> None:
        with contextlib.suppress(Exception):  # the removal matters more
            if isinstance(self._file, AbstractBufferedFile):
                if not self._is_sent:
                    self._file.discard()
            else:
                self._file.close()
        remove_file(fs, self._temporary)


def start_upload(system: System, path: str, durable: bool, expects_new: bool) -> Upload:
    way: type[Upload] = _MovedUpload
    if is_from(system.kind, "s3fs"):
        way = _S3Upload
    elif is_from(system.kind, "adlfs"):
        way = _AzureUpload
    return way(system, path, durable, expects_new)
