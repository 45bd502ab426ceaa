"""Ranks on one machine, which need no exchange: the page cache reads each byte once for all."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from tensorkeep import _native, _system
from tensorkeep._errors import SafetensorError
from tensorkeep.torch._ranks.team import Team


def _identity(source: Any) -> object:
    """Return what is equal for the same local files under the same kernel, or else None."""
    paths = source if isinstance(source, list | tuple) else [source]
    try:
        if os.environ.get("TENSORKEEP_DIRECT_IO") == "1" or not all(map(_native.is_local, paths)):
            return None
        files = [(status.st_dev, status.st_ino) for status in map(os.stat, paths)]
        return (boot, files) if (boot := _system.boot_id()) else None
    except (OSError, TypeError, ValueError, SafetensorError):  # opening it says what is wrong
        return None


def is_shared(source: Any, team: Team) -> bool:
    """Every rank of the team must call it, and all get the same answer."""
    identities = team.gather(_identity(source))
    return team.size > 1 and identities[0] is not None and identities == identities[:1] * team.size


@contextlib.contextmanager
def reading_through_it() -> Iterator[None]:
    _native.share_reads(True)
    try:
        yield
    finally:
        _native.share_reads(False)
