"""Committing a checkpoint in a store that has no locks, where another save may be running.

A save removes only files that no manifest can come to list: those of the manifest that it has
replaced, and those too old for any save to commit.
"""

import re
import secrets
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from tensorkeep import _native
from tensorkeep._errors import SafetensorError
from tensorkeep._warnings import warn_caller

# As in a local folder, but the first eight digits are the time at which the upload began.
_RANK_FILE = re.compile(r"rank-\d{5,}-([0-9a-f]{8})[0-9a-f]{8}\.safetensors")
_DAY_SECONDS = 24 * 3600
# The day between the two allows for clocks that differ.
_COMMITTED_WITHIN, _ABANDONED_AFTER = _DAY_SECONDS, 2 * _DAY_SECONDS
_REMOVALS_AT_ONCE = 16


def new_rank_file(rank: int) -> str:
    return f"rank-{rank:05}-{int(time.time()):08x}{secrets.token_hex(4)}.safetensors"


def _is_older(name: str, seconds: int) -> bool:
    found = _RANK_FILE.fullmatch(name)
    return found is not None and time.time() - int(found[1], 16) > seconds


def _listed_files(folder: str) -> set[str] | None:
    """Return None if the manifest cannot be read."""
    try:
        return set(_native.read_manifest(_native.join(folder, _native.manifest_name))[0])
    except SafetensorError:
        return None


def _remove(folder: str, names: Collection[str]) -> None:
    def failure_of(name: str) -> str | None:
        try:
            _native.remove(_native.join(folder, name))
        except SafetensorError as error:
            return str(error)
        return None

    try:
        with ThreadPoolExecutor(_REMOVALS_AT_ONCE) as pool:
            outcomes = list(pool.map(failure_of, names))
    except RuntimeError:  # the interpreter is exiting
        outcomes = [failure_of(name) for name in names]
    if failures := [each for each in outcomes if each]:
        warn_caller(
            f"The checkpoint is saved, but {len(failures):,} of the files of earlier saves could "
            f"not be removed: {failures[0]}"
        )


def commit(folder: str, files: Collection[str], write_manifest: Callable[[str], None]) -> None:
    """Make these files the folder's checkpoint, and remove those that it makes useless."""
    shown, present = _native.without_secrets(folder), set(_native.files_in(folder))
    replaced = (_listed_files(folder) if _native.manifest_name in present else None) or set()
    for name in files:
        if name not in present:
            raise SafetensorError(
                f"{shown}: {name} is not there, so the older checkpoint is kept. Every rank must "
                "save to the same URL on the same server"
            )
        if _is_older(name, _COMMITTED_WITHIN):
            raise SafetensorError(
                f"{shown}: the upload of {name} began more than a day ago, so another save may "
                "remove it, and the older checkpoint is kept. Check the clocks, and save again"
            )
    write_manifest(_native.join(folder, _native.manifest_name))

    others = {name for name in present.difference(files) if _RANK_FILE.fullmatch(name)}
    abandoned = {name for name in others - replaced if _is_older(name, _ABANDONED_AFTER)}
    # The replaced manifest may list files that came after the listing. A later save takes those.
    _remove(folder, sorted((others & replaced) | abandoned))
