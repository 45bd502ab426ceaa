"""Positional reads and writes on file objects, from where each stands when it is handed over."""

import io
import os
import threading
from typing import Any

from tensorkeep._errors import SafetensorError


def _require_binary(file: Any, method: str, mode: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"expected a file opened with mode '{mode}', not {type(file).__name__}")


def _is_seekable(file: Any) -> bool:
    if hasattr(file, "seekable"):
        return bool(file.seekable())
    return hasattr(file, "seek") and hasattr(file, "tell")


class Input:
    """The rest of a file. One that cannot seek is read into memory."""

    def __init__(self, file: Any) -> None:
        _require_binary(file, "read", "rb")
        name = getattr(file, "name", None)
        self.name = name if isinstance(name, str | bytes) and name else "<file object>"
        self._file = file if _is_seekable(file) else io.BytesIO(file.read())
        self._lock = threading.RLock()
        self._start = self._file.tell()
        self._file.seek(0, os.SEEK_END)
        self.size = max(0, self._file.tell() - self._start)
        if self._start and not self.size:
            raise SafetensorError(f"{self.name!r} is at its end. Call `seek(0)` on it first")

    def read_at(self, offset: int, size: int) -> bytes:
        parts, missing = [], size
        with self._lock:
            self._file.seek(self._start + offset)
            while missing > 0 and (part := self._file.read(missing)):
                parts.append(part)
                missing -= len(part)
        data = b"".join(parts)
        if len(data) != size:
            raise SafetensorError(
                f"{self.name!r} was truncated after it was opened: it gave {len(data)} of the "
                f"{size} bytes at offset {offset}. Open it again once it is complete"
            )
        return data


class Output:
    def __init__(self, file: Any) -> None:
        _require_binary(file, "write", "wb")
        self._file = file
        # In append mode a seek succeeds, and the write still goes to the end.
        self.can_seek = _is_seekable(file) and not self._appends()
        self._start = file.tell() if self.can_seek else 0
        self._position = 0
        self._length_field = b""
        self._has_gaps = False

    def _appends(self) -> bool:
        if isinstance(getattr(self._file, "raw", self._file), io.FileIO):
            import fcntl  # noqa: PLC0415

            return bool(fcntl.fcntl(self._file.fileno(), fcntl.F_GETFL) & os.O_APPEND)
        return "a" in str(getattr(self._file, "mode", ""))

    def _move_to(self, offset: int) -> None:
        if offset == self._position:
            return
        try:
            self._file.seek(self._start + offset)
        except OSError as error:  # such as a gzip file, which says that it can seek
            raise SafetensorError(
                f"the file object cannot seek ({error}). Write in the order of `remaining()`"
            ) from error

    def write_at(self, offset: int, data: bytes) -> None:
        if offset == 0:
            self._length_field = data[:8]
        elif offset != self._position and not self._has_gaps:
            # Abandoned now, the file would load with zeros in its gaps. So it is kept invalid.
            self._has_gaps = True
            self._put(0, bytes(8))
        self._put(offset, data)

    def _put(self, offset: int, data: bytes) -> None:
        self._move_to(offset)
        self._position = offset + len(data)
        while data:
            written = self._file.write(data)
            if written is None and not isinstance(self._file, io.RawIOBase):
                return
            if not written:
                raise SafetensorError("the file object takes no more bytes; it must be blocking")
            data = data[written:]

    def finish(self, size: int) -> None:
        if self._has_gaps:
            self._put(0, self._length_field)
        self._move_to(size)
        if hasattr(self._file, "flush"):
            self._file.flush()
