"""Asking for checksums."""

from __future__ import annotations

from tensorkeep import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorkeep._typing import Metadata


def with_checksums(metadata: Metadata, wanted: bool) -> Metadata:
    """The writer computes this key's value wherever it finds the key."""
    return {**(metadata or {}), _native.checksums_key: ""} if wanted else metadata
