"""The files of a checkpoint's folder. The native library reads and writes the manifest."""

import contextlib
import fcntl
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator

from tensorkeep import _native
from tensorkeep._errors import SafetensorError

_RANK_FILE = re.compile(r"rank-\d{5,}-[0-9a-f]{16}\.safetensors")


def manifest_in(folder: str) -> str:
    return os.path.join(folder, _native.manifest_name)


def new_rank_file(rank: int) -> str:
    """Return a name that no other save has, so the one before stays whole until the commit."""
    return f"rank-{rank:05}-{secrets.token_hex(8)}.safetensors"


def is_local(checkpoint_id: str | os.PathLike[str]) -> bool:
    return not _native.is_url(_native.location_text(checkpoint_id))


def absolute(checkpoint_id: str | os.PathLike[str]) -> str:
    if not is_local(checkpoint_id):
        url = _native.without_secrets(checkpoint_id)
        raise ValueError(f"a checkpoint must be a folder that every rank sees, not {url}")
    _native.check_writable(checkpoint_id)
    return os.path.join(os.getcwd(), _native.location_text(checkpoint_id))


def has_torchs_checkpoint(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, ".metadata"))


def make(folder: str, durable: bool) -> None:
    parent = os.path.dirname(folder.rstrip("/"))
    if os.path.isdir(folder):
        return
    make(parent, durable)
    os.makedirs(folder, exist_ok=True)
    if durable:
        descriptor = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
        with contextlib.suppress(OSError):  # not every file system can flush a folder
            os.fsync(descriptor)
        os.close(descriptor)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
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


def commit(folder: str, files: Collection[str], write_manifest: Callable[[str], None]) -> None:
    """Make these files the folder's checkpoint, and remove those of other saves."""
    with _locked(folder):
        for name in files:
            if not os.path.exists(os.path.join(folder, name)):
                raise SafetensorError(
                    f"{folder}: {name} is not there, so the older checkpoint is kept. Every rank "
                    "must see the same folder, and only one save may run in it at a time"
                )
        write_manifest(manifest_in(folder))
        for name in set(os.listdir(folder)).difference(files):
            if _RANK_FILE.fullmatch(name):
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(folder, name))
