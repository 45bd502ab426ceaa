"""One version of a file, read in ranges."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from tensorkeep._stores import s3fs_reads
from tensorkeep._stores.faults import ChangedError, StoreError
from tensorkeep._stores.systems import System, fresh_info, is_a, is_from, overrides

# Enough for most headers, and little beside a tensor.
_START_BYTES = 64 << 10
# Each thread of a load holds one piece.
_PIECE_BYTES = 8 << 20
_ATTEMPTS_BESIDE_A_SAVE = 3
# Keys of `info`, in lower case. Any one of these tells versions apart.
_TAGS = ("generation", "etag", "blob_id", "sha", "hex", "md5", "crc")
# Without a tag, all of these together do.
_TIMES = (
    "mtime", "modified", "modify", "last_modified", "lastmodified", "modificationtime", "updated",
    "created", "ino",
)  # fmt: skip


def version_of(info: Mapping[str, Any] | None) -> tuple[object, ...] | None:
    """Return the size, and then whatever else changes when the file does."""
    if info is None:
        return None
    given = {str(key).lower(): value for key, value in info.items() if value not in (None, "")}
    tags = [str(given[key]).strip('"') for key in _TAGS if key in given]
    return (info.get("size"), *(tags[:1] or [given[key] for key in _TIMES if key in given]))


class File:
    """Gives bytes of the version that it was opened at, or raises."""

    def __init__(self, system: System, path: str, name: str) -> None:
        self.name = name
        self.is_parallel = system.is_thread_safe
        self._system, self._path = system, path
        with system.using("open it") as fs:
            info = fresh_info(fs, path)
        if info is None:
            raise StoreError("not_found", "the file system has no such file. Check the URL")
        if info["type"] == "directory":
            raise StoreError("not_found", "this is a folder. Name a file, or use `tensorkeep.open`")
        if info.get("size") is None:
            raise StoreError(
                "unsupported", "the file system does not tell the file's size. Download it first"
            )
        self.size = int(info["size"])
        self._version = version_of(info)
        self._tag = info.get("ETag") if is_from(system.kind, "s3fs") else None
        self._whole: bytes | None = None
        self.start = b"".join(
            piece for batch in self._batches(0, min(self.size, _START_BYTES)) for piece in batch
        )

    def read(self, start: int, end: int) -> Iterator[list[bytes]]:
        """Yield the range in order, a few megabytes at a time. Only the iteration does any work."""
        has_version = len(self._version or ()) > 1
        if has_version or os.environ.get("TENSORKEEP_ASSUME_UNCHANGED", "0") not in ("", "0"):
            yield from self._batches(start, end)
            return
        whole = self._downloaded()
        for at in range(start, end, _PIECE_BYTES):
            yield [whole[at : min(at + _PIECE_BYTES, end)]]

    def is_current(self) -> bool:
        try:
            now = File(self._system, self._path, self.name)
        except StoreError as error:
            if error.code != "not_found" and not isinstance(error, ChangedError):
                raise
            return False
        # Times can be as coarse as seconds, and a new index is often as long as the old one.
        return (now._version, now.start) == (self._version, self.start)

    def _batches(self, start: int, end: int) -> Iterator[list[bytes]]:
        if self._tag and self.is_parallel:
            with self._system.using("read it") as fs:
                yield from s3fs_reads.stream(fs, self._path, self._tag, start, end)
            return
        for at in range(start, end, _PIECE_BYTES):
            with self._system.using("read it") as fs:
                piece = self._piece(fs, at, min(at + _PIECE_BYTES, end))
            yield [piece]

    def _piece(self, fs: Any, start: int, end: int) -> bytes:
        options: dict[str, object] = {}
        if is_a(type(fs), "ArrowFSWrapper"):
            options["seekable"] = True  # or it seeks in a stream, for a range from 0
        elif not overrides(type(fs), "cat_file", "_cat_file"):
            options["cache_type"] = "none"  # or the file that it opens would read megabytes ahead
        try:
            data = bytes(fs.cat_file(self._path, start=start, end=end, **options))
        except Exception:
            self._check_version(fs)  # a file that is gone or shorter explains the failure best
            raise
        self._check_version(fs)
        if len(data) != end - start:
            raise StoreError(
                "unavailable",
                f"the file system gave {len(data):,} bytes for the {end - start:,} at offset "
                f"{start:,}. Check the server and any proxy, or download the file",
            )
        return data

    def _check_version(self, fs: Any) -> None:
        if version_of(fresh_info(fs, self._path)) != self._version:
            raise ChangedError

    def _downloaded(self) -> bytes:
        """All of it from one call, for a file whose ranges nothing shows to be of one version."""
        with self._system.alone(), self._system.using("read it") as fs:
            if self._whole is None:
                whole = self._piece(fs, 0, self.size)
                if not whole.startswith(self.start):
                    raise ChangedError
                self._whole = whole
            return self._whole


def open_version(system: System, path: str, name: str) -> File:
    """Opening takes several calls, and a save may land between them."""
    for _ in range(_ATTEMPTS_BESIDE_A_SAVE - 1):
        try:
            return File(system, path, name)
        except ChangedError:
            continue
    return File(system, path, name)
