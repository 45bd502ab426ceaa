"""Positional reads and writes on file objects, from where each stands when it is handed over."""

import contextlib
import io
import mmap
import os
import stat
import threading
import weakref
from typing import Any

from tensorkeep import _system
from tensorkeep._errors import EndOfFileError, SafetensorError

# Wrappers that pass bytes on unchanged, by module and class: the attribute that has the file.
_TRANSPARENT = {
    ("tempfile", "_TemporaryFileWrapper"): "file",
    ("tempfile", "SpooledTemporaryFile"): "_file",
    ("fsspec.implementations.local", "LocalFileOpener"): "f",
}
# Where the wrappers of io, gzip, tarfile, zipfile, bz2 and lzma keep what they read from.
_INNER_FILES = ("raw", "fileobj", "_fileobj", "_file", "_fp")
_MOST_WRAPPERS = 8


def _require_binary(file: Any, method: str, mode: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"expected a file opened with mode '{mode}', not {type(file).__name__}")


def _is_seekable(file: Any) -> bool:
    if hasattr(file, "seekable"):
        return bool(file.seekable())
    return hasattr(file, "seek") and hasattr(file, "tell")


def starts_as_safetensors(file: Any) -> bool:
    """Read the length of a header, and see whether a brace follows it."""
    return bool(file.read(9)[8:] == b"{")


def _unwrapped(file: Any) -> Any:
    while attribute := _TRANSPARENT.get((type(file).__module__, type(file).__name__)):
        file = getattr(file, attribute)
    return file


def _is_plain(file: Any) -> bool:
    """Return whether `read` gives a regular file's own bytes. A subclass's might not."""
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    if type(raw) is not io.FileIO or "read" in vars(file):
        return False
    return raw.readable() and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)


def _innermost(file: Any) -> Any:
    for _ in range(_MOST_WRAPPERS):
        found = (getattr(file, attribute, None) for attribute in _INNER_FILES)
        inner = next((each for each in found if hasattr(each, "read")), None)
        if inner is None:
            break
        file = inner
    return file


class _Memory:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        self.end = len(data)

    def read(self, position: int, size: int) -> bytes:
        return self._data[position : position + size]


class _Descriptor:
    """Reads that neither use nor move the file's position, which forked processes share."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._writing_process = os.getpid() if type(file) is io.BufferedRandom else None
        self._flush()
        self.end = os.fstat(file.fileno()).st_size

    def _flush(self) -> None:
        # A forked process would write its parent's buffer a second time.
        if self._writing_process and self._writing_process == os.getpid():
            self._file.flush()

    def read(self, position: int, size: int) -> bytes:
        self._flush()
        return _system.read_at(self._file.fileno(), size, position)


class _Cursor:
    """The position of one file, which everything that reads through it must take turns to move."""

    def __init__(self, file: Any) -> None:
        self._file = file  # so that no other object gets its id
        self.lock = threading.RLock()
        # Where the last reader's bytes start, and where it left the position.
        self.start = self.left_at = -1


_cursors: weakref.WeakValueDictionary[int, _Cursor] = weakref.WeakValueDictionary()
_cursors_lock = threading.RLock()


def _cursor_of(file: Any) -> _Cursor:
    with _cursors_lock:
        return _cursors.setdefault(id(file), _Cursor(file))


def _renew_locks() -> None:
    """The threads that held them are not in a forked process."""
    global _cursors_lock  # noqa: PLW0603
    _cursors_lock = threading.RLock()
    for cursor in _cursors.values():
        cursor.lock = threading.RLock()


_system.after_fork(_renew_locks)


def _holds_its_bytes(file: Any, size: int) -> bool:
    """Anything else may lead to a descriptor or a connection, which a fork would share."""
    if isinstance(file, io.BytesIO | mmap.mmap):
        return True
    for value in getattr(file, "__dict__", {}).values():
        held = value.getvalue() if isinstance(value, io.BytesIO) and not value.closed else value
        with contextlib.suppress(TypeError, ValueError), memoryview(held) as view:
            if view.nbytes >= size:
                return True
    return False


class _Seeking:
    """Any other file that can seek."""

    def __init__(self, file: Any, name: object) -> None:
        self._file, self._name = file, name
        innermost = _innermost(file)
        self._cursor = _cursor_of(innermost)
        self._own = _cursor_of(file)
        with self._cursor.lock:
            # The caller has not moved it since another handle did, so means the same bytes.
            position = file.tell()
            self.start: int = self._own.start if position == self._own.left_at else position
            file.seek(0, os.SEEK_END)
            self.end = file.tell()
            self._own.start, self._own.left_at = self.start, self.end
        self._process = None if _holds_its_bytes(innermost, self.end) else os.getpid()

    def read(self, position: int, size: int) -> bytes:
        if self._process not in (None, os.getpid()):
            raise SafetensorError(
                f"{self._name!r} is a {type(self._file).__name__} that was opened before this "
                "process was forked, so other processes may move its position during a read. "
                "Open the file again in this process, or pass a path"
            )
        with self._cursor.lock:
            self._file.seek(position)
            data: bytes = self._file.read(size)
            self._own.start, self._own.left_at = self.start, position + len(data or b"")
        return data

    def leave_at(self, position: int) -> None:
        with self._cursor.lock:
            self._file.seek(position)
            self._own.left_at = -1  # the next reader starts here, and not where this one did


class Input:
    """The rest of a file. One that cannot seek is read into memory."""

    def __init__(self, file: Any) -> None:
        _require_binary(_unwrapped(file), "read", "rb")
        name = getattr(file, "name", None)
        self.name = name if isinstance(name, str | bytes) and name else "<file object>"
        self._wrapper = file  # which may close the file when it is dropped
        self._reader, self._start = self._reader_of(_unwrapped(file))
        self.size = max(0, self._reader.end - self._start)
        if self._start and not self.size:
            raise EndOfFileError(f"{self.name!r} is at its end. Call `seek(0)` on it first")

    def _reader_of(self, file: Any) -> tuple[_Memory | _Descriptor | _Seeking, int]:
        if type(file) is mmap.mmap:
            return _Memory(file), file.tell()
        if not _is_seekable(file):
            return _Memory(file.read()), 0
        if type(file) is io.BytesIO and "read" not in vars(file):
            return _Memory(file.getvalue()), file.tell()  # which shares the buffer
        if _is_plain(file):
            return _Descriptor(file), file.tell()
        seeking = _Seeking(file, self.name)
        return seeking, seeking.start

    def read_at(self, offset: int, size: int) -> bytes:
        parts, done = [], 0
        while done < size and (part := self._reader.read(self._start + offset + done, size - done)):
            parts.append(part)
            done += len(part)
        if done != size:
            raise SafetensorError(
                f"{self.name!r} was truncated after it was opened: it gave {done} of the "
                f"{size} bytes at offset {offset}. Open it again once it is complete"
            )
        return b"".join(parts)

    def own_path(self) -> tuple[str, int] | None:
        """Return a path to the very file, if it is a plain one, and where these bytes start."""
        if not isinstance(self._reader, _Descriptor):
            return None
        path = _system.path_to(_unwrapped(self._wrapper))
        return None if path is None else (path, self._start)

    def leave_at(self, offset: int) -> None:
        """Move the file's position, as reading it up to there would have."""
        file = _unwrapped(self._wrapper)
        if isinstance(self._reader, _Seeking):
            self._reader.leave_at(self._start + offset)
        elif _is_seekable(file):
            file.seek(self._start + offset)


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
            return _system.appends(self._file)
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
