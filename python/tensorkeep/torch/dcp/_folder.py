"""The files of a checkpoint's folder. The native library reads the same manifest."""

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from tensorkeep import _native
from tensorkeep._errors import SafetensorError

MANIFEST = "tensorkeep.pieces.json"
VERSION = 1
ID_KEY = "tensorkeep.pieces.id"

_RANK_FILE = re.compile(r"rank-\d{5,}-[0-9a-f]{16}\.safetensors")


def rank_file(rank: int, save_id: str) -> str:
    """Each save has names of its own, so the one before stays whole until the commit."""
    return f"rank-{rank:05}-{save_id}.safetensors"


def is_local(checkpoint_id: str | os.PathLike[str]) -> bool:
    return "://" not in os.fspath(checkpoint_id)


def absolute(checkpoint_id: str | os.PathLike[str]) -> str:
    if not is_local(checkpoint_id):
        raise ValueError(f"a checkpoint must be a folder that every rank sees, not {checkpoint_id}")
    return os.path.join(os.getcwd(), checkpoint_id)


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


def commit(folder: str, manifest: dict[str, Any], durable: bool) -> None:
    """Make the manifest's files the folder's checkpoint, and remove those of other saves."""
    with _locked(folder):
        for name in manifest["files"]:
            if not os.path.exists(os.path.join(folder, name)):
                raise SafetensorError(
                    f"{folder}: {name} is not there, so the older checkpoint is kept. Every rank "
                    "must see the same folder, and only one save may run in it at a time"
                )
        _native.write_file(os.path.join(folder, MANIFEST), json.dumps(manifest).encode(), durable)
        for name in set(os.listdir(folder)).difference(manifest["files"]):
            if _RANK_FILE.fullmatch(name):
                with contextlib.suppress(OSError):
                    os.unlink(os.path.join(folder, name))
