"""What the package does differently on Linux, macOS and Windows, apart from the native library."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import time
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _GENERIC_READ, _SHARE_ALL, _OPEN_ALWAYS, _DELETE_ON_CLOSE = 0x80000000, 7, 4, 0x04000000
    _SHARING_VIOLATION = 32
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.ReOpenFile.argtypes = [HANDLE, DWORD, DWORD, DWORD]
    _kernel.CreateFileW.argtypes = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE]
    _kernel.ReOpenFile.restype = _kernel.CreateFileW.restype = ctypes.c_ssize_t

    def _descriptor_of(handle: int) -> int:
        if handle == -1:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def after_fork(renew: Callable[[], object]) -> None:
        """Windows does not fork."""

    def read_at(descriptor: int, size: int, position: int) -> bytes:
        """Every read moves its handle's position, so this one gets a handle of its own."""
        handle = _kernel.ReOpenFile(msvcrt.get_osfhandle(descriptor), _GENERIC_READ, _SHARE_ALL, 0)
        with io.FileIO(_descriptor_of(handle)) as file:
            file.seek(position)
            return file.read(size)

    def path_to(file: Any) -> str | None:
        """A file that Python has opened cannot be renamed, so its name stays true."""
        with contextlib.suppress(OSError, TypeError):  # its name may be a number
            path = os.path.abspath(os.fsdecode(file.name))
            if os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                return path
        return None

    def appends(file: Any) -> bool:
        """The C library does not give a descriptor's flags."""
        return "a" in file.mode

    def script_path(script: str) -> str:
        return os.path.abspath(script)

    def flush_file(descriptor: int) -> None:
        os.fsync(descriptor)

    def flush_folder(folder: str) -> None:
        """A folder has no descriptor here, and NTFS logs the changes to its names."""

    def _take_lock(path: str) -> int | None:
        refusals = 0
        # A file is also refused for the instant in which its last holder's is being deleted.
        while refusals < 10:
            try:
                return _descriptor_of(
                    _kernel.CreateFileW(
                        path, _GENERIC_READ, 0, None, _OPEN_ALWAYS, _DELETE_ON_CLOSE, None
                    )
                )
            except OSError as error:
                refusals = 0 if error.winerror == _SHARING_VIOLATION else refusals + 1
            time.sleep(0.01)
        return None

    @contextlib.contextmanager
    def locked(folder: str) -> Iterator[None]:
        """The lock is a file that is shared with nobody, and goes when its holder does."""
        descriptor = _take_lock(os.path.join(folder, ".tensorkeep.lock"))
        try:
            yield
        finally:
            if descriptor is not None:
                os.close(descriptor)

else:
    import fcntl

    def after_fork(renew: Callable[[], object]) -> None:
        """Call `renew` in each forked child."""
        os.register_at_fork(after_in_child=renew)

    def read_at(descriptor: int, size: int, position: int) -> bytes:
        """Read without using or moving the file's position."""
        return os.pread(descriptor, size, position)

    def path_to(file: Any) -> str | None:
        """Return a path to this very file, even if it has lost its name."""
        return f"{'/proc/self/fd' if sys.platform == 'linux' else '/dev/fd'}/{file.fileno()}"

    def appends(file: Any) -> bool:
        """Return whether every write goes to the file's end."""
        return bool(fcntl.fcntl(file.fileno(), fcntl.F_GETFL) & os.O_APPEND)

    def script_path(script: str) -> str:
        """Return the `__file__` that the interpreter gives a script."""
        return os.path.join(os.getcwd(), script)

    def flush_file(descriptor: int) -> None:
        """Wait until the device has the file, which must be open for writing."""
        # On macOS, `fsync` leaves the data in the drive's cache.
        if full_flush := getattr(fcntl, "F_FULLFSYNC", None):
            with contextlib.suppress(OSError):  # not every file system has it
                fcntl.fcntl(descriptor, full_flush)
                return
        os.fsync(descriptor)

    def flush_folder(folder: str) -> None:
        """Wait until the device has the folder's names."""
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        with contextlib.suppress(OSError):  # not every file system can flush a folder
            flush_file(descriptor)
        os.close(descriptor)

    @contextlib.contextmanager
    def locked(folder: str) -> Iterator[None]:
        """Keep out other threads and processes that lock the folder."""
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with contextlib.suppress(OSError):  # not every file system can lock a folder
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            # Closing would not do: a process forked meanwhile shares the lock.
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def boot_id() -> bytes | None:
    """Return what is equal for the processes of one running kernel. Only Linux says."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read()
    return None
