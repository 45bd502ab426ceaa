"""One file system of fsspec, made safe to share among threads and across `fork`."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from tensorkeep import _system
from tensorkeep._stores.faults import StoreError, scrubbed, secrets_in, translated

# Both have `async_impl` false. The memory file system is not here: its `ls` walks a shared dict.
_THREAD_SAFE_CLASSES = ("LocalFileSystem", "ArrowFSWrapper")
# These have no connection that a forked child would share with its parent.
_FORK_SAFE_CLASSES = ("LocalFileSystem", "MemoryFileSystem")

# By the identity of a file system, which may serve several schemes.
_locks: dict[int, tuple[Any, threading.RLock]] = {}
# A child keeps its parent's file systems, as their finalizers would close shared connections.
_inherited: list[object] = []
# The asynchronous file systems in use, by their identity.
_connections: dict[int, Any] = {}


def _leave_to_parent() -> None:
    _inherited.append(_locks.copy())
    _locks.clear()
    if not _connections:
        return
    # At exit, that of adlfs would wait for ever on the parent's event loop.
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        if (held := finalizer.peek()) and id(held[0]) in _connections:
            finalizer.detach()


_system.after_fork(_leave_to_parent)


def _lock_of(owner: object) -> threading.RLock:
    return _locks.setdefault(id(owner), (owner, threading.RLock()))[1]


def is_a(kind: type, *names: str) -> bool:
    """Go by the names of the classes, so that no package is imported to ask."""
    return any(base.__name__ in names for base in kind.__mro__)


def is_from(kind: type, *packages: str) -> bool:
    return any(base.__module__.partition(".")[0] in packages for base in kind.__mro__)


def overrides(kind: type, *methods: str) -> bool:
    own = [base for base in kind.__mro__ if base.__module__ not in ("fsspec.spec", "fsspec.asyn")]
    return any(method in vars(base) for base in own for method in methods)


def has_buckets(kind: type) -> bool:
    """Here a folder is only a prefix, and `makedirs` would create a bucket."""
    return is_from(kind, "s3fs", "gcsfs", "adlfs")


def can_write(kind: type) -> bool:
    """Without a move or a copy, a file could only be written over the old one."""
    return has_buckets(kind) or overrides(kind, "mv", "_mv", "mv_file", "cp_file", "_cp_file")


def _copy_of(fs: Any) -> Any:
    """As unpickling makes it."""
    if is_a(type(fs), *_FORK_SAFE_CLASSES):
        return fs
    return type(fs)(*fs.storage_args, **{**fs.storage_options, "skip_instance_cache": True})


class System:
    """Connects at first use, and again in a forked child."""

    def __init__(
        self, kind: type, connect: Callable[[], Any], secrets: list[str], thread_safe: bool | None
    ) -> None:
        self.kind = kind
        if thread_safe is None:
            # Every call of an asynchronous file system runs on the thread of its event loop.
            thread_safe = getattr(kind, "async_impl", False) or is_a(kind, *_THREAD_SAFE_CLASSES)
        self.is_thread_safe = bool(thread_safe)
        self._connect = connect
        self.secrets = secrets
        self._by_process: dict[int, Any] = {}

    @classmethod
    def of(cls, fs: Any, thread_safe: bool | None) -> System:
        process = os.getpid()
        return cls(
            type(fs), lambda: fs if os.getpid() == process else _copy_of(fs), [], thread_safe
        )

    def alone(self) -> threading.RLock:
        """A lock for work that several threads must not repeat."""
        return _lock_of(self)

    def _connected(self) -> Any:
        with self.alone():
            if os.getpid() not in self._by_process:
                try:
                    fs = self._connect()
                except Exception as error:
                    raise StoreError(
                        "io",
                        f"cannot set up fsspec's {self.kind.__name__} "
                        f"({scrubbed(error, self.secrets)}). Check its settings and credentials, "
                        "or give a configured one to `tensorkeep.add_store`",
                    ) from None
                self.secrets += secrets_in({**fs.storage_options, **_text_attributes(fs)})
                self._by_process[os.getpid()] = fs
                if fs.async_impl:
                    _connections[id(fs)] = fs
            return self._by_process[os.getpid()]

    @contextlib.contextmanager
    def using(self, action: str) -> Iterator[Any]:
        """Give the file system, to this thread alone if need be, and word what it raises."""
        fs = self._connected()
        try:
            with contextlib.nullcontext() if self.is_thread_safe else _lock_of(fs):
                yield fs
        except Exception as error:
            raise translated(error, action, self.secrets) from None


def _text_attributes(fs: Any) -> dict[str, str]:
    return {name: value for name, value in vars(fs).items() if isinstance(value, str)}


def forget_listings(fs: Any, path: str) -> None:
    """fsspec answers from earlier listings, which miss what other processes have done since."""
    fs.invalidate_cache(path)
    fs.invalidate_cache(fs._parent(path))


def fresh_info(fs: Any, path: str) -> dict[str, Any] | None:
    """Return None if nothing is there."""
    forget_listings(fs, path)
    options = {"refresh": True} if is_from(type(fs), "s3fs", "adlfs") else {}
    try:
        info: dict[str, Any] = fs.info(path, **options)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return info


def remove_file(fs: Any, path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        try:
            fs.rm_file(path)
        except NotImplementedError:
            if any(mark in path for mark in "*?["):  # `rm` would take it for a pattern
                raise
            fs.rm(path)
    forget_listings(fs, path)
