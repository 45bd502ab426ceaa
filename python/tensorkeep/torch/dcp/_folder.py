"""The files of a checkpoint's folder. The native library reads and writes the manifest."""

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Collection

from tensorkeep import _native, _system
from tensorkeep._errors import SafetensorError
from tensorkeep.torch.dcp import _url_folder

_RANK_FILE = re.compile(r"rank-\d{5,}-[0-9a-f]{16}\.safetensors")
_TORCHS_INDEX = ".metadata"


def manifest_in(folder: str) -> str:
    return _native.join(folder, _native.manifest_name)


def new_rank_file(folder: str, rank: int) -> str:
    """Return a name that no other save has, so the one before stays whole until the commit."""
    if _native.is_url(folder):
        return _url_folder.new_rank_file(rank)
    return f"rank-{rank:05}-{secrets.token_hex(8)}.safetensors"


def absolute(checkpoint_id: str | os.PathLike[str], *, to_write: bool) -> str:
    """Return a URL, or a path that does not depend on the working folder."""
    text = _native.location_text(checkpoint_id)
    if _native.is_url(text):
        (_native.check_writable if to_write else _native.check_served)(text)
        return text
    _native.check_writable(checkpoint_id)  # which refuses a URL that has lost a slash
    return os.path.join(os.getcwd(), text)


def is_usable(checkpoint_id: str | os.PathLike[str], *, to_write: bool) -> bool:
    try:
        absolute(checkpoint_id, to_write=to_write)
    except SafetensorError:
        return False
    return True


def _which_exist(folder: str, *names: str) -> set[str]:
    if _native.is_url(folder):
        return set(_native.files_in(folder)).intersection(names)
    return {name for name in names if os.path.exists(os.path.join(folder, name))}


def has_torchs_checkpoint(folder: str) -> bool:
    return bool(_which_exist(folder, _TORCHS_INDEX))


def has_only_our_checkpoint(resolved: str) -> bool:
    if not _native.is_folder(resolved):
        return False
    return _which_exist(resolved, _native.manifest_name, _TORCHS_INDEX) == {_native.manifest_name}


def make(folder: str, durable: bool) -> None:
    if _native.is_url(folder):
        return
    parent = os.path.dirname(folder.rstrip("/" + os.sep))
    if os.path.isdir(folder):
        return
    if parent != folder:  # a drive that is not there is its own parent
        make(parent, durable)
    os.makedirs(folder, exist_ok=True)
    if durable:
        _system.flush_folder(parent)


def commit(folder: str, files: Collection[str], write_manifest: Callable[[str], None]) -> None:
    """Make these files the folder's checkpoint, and remove those of other saves."""
    if _native.is_url(folder):
        _url_folder.commit(folder, files, write_manifest)
        return
    with _system.locked(folder):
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
