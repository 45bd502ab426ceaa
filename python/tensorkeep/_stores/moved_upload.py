"""A hidden file beside the target, which is then moved over it.

Many file systems ignore `autocommit=False`, and empty the old file when it is opened. Those include
gcsfs, in a zonal bucket.
"""

import contextlib
import secrets
from typing import Any

from fsspec.spec import AbstractBufferedFile

from tensorkeep import _system
from tensorkeep._stores.faults import StoreError, scrubbed
from tensorkeep._stores.reading import version_of
from tensorkeep._stores.systems import fresh_info, has_buckets, is_a, overrides, remove_file
from tensorkeep._stores.upload import Upload


class MovedUpload(Upload):
    _temporary = ""

    def _begin(self, fs: Any) -> None:
        folder, slash, _ = self._path.rpartition("/")
        if not has_buckets(type(fs)):
            if (fresh_info(fs, self._path) or {}).get("type") == "directory":
                raise StoreError("invalid_argument", "this is a folder. Name a file in it")
            if folder and fresh_info(fs, folder) is None:
                fs.makedirs(folder, exist_ok=True)
        self._temporary = f"{folder}{slash}.tensorkeep-{secrets.token_hex(8)}.tmp"
        self._file = fs.open(
            self._temporary, "wb", block_size=2 * self._part_bytes, autocommit=True
        )

    def _take(self, fs: Any, data: bytes) -> None:
        if (count := self._file.write(data)) not in (None, len(data)):
            raise OSError(f"it took {count:,} of {len(data):,} bytes")

    def _send_rest(self, fs: Any) -> None:
        if self._durable and is_a(type(fs), "LocalFileSystem"):
            self._file.flush()
            _system.flush_file(self._file.fileno())
        self._file.close()
        self._file = None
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

    def _is_untouched(self, fs: Any, before: tuple[object, ...] | None) -> bool:
        try:
            now = version_of(fresh_info(fs, self._path))
        except Exception:
            return False
        return now == before and (now is None or len(now) > 1)

    def _publish(self, fs: Any) -> None:
        before = version_of(fresh_info(fs, self._path))
        try:
            self._move(fs)
        except Exception as error:
            if self._is_untouched(fs, before):
                raise
            # A move that copies can fail halfway. The hidden file is then the only whole one.
            kept, self._temporary = self._temporary.rpartition("/")[2], ""
            raise StoreError(
                "unavailable",
                f"cannot give the new file its name ({scrubbed(error, self._system.secrets)}). If "
                f"{kept} is in its folder, that is the whole new file: rename it, or save again",
            ) from None

    def _abandon(self, fs: Any) -> None:
        with contextlib.suppress(Exception):  # the removal matters more
            if isinstance(self._file, AbstractBufferedFile):
                self._file.discard()
            elif self._file is not None:
                self._file.close()
        if self._temporary:
            remove_file(fs, self._temporary)
