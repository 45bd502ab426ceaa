"""What every framework's `save` and `save_file` do with its views."""

from __future__ import annotations

from tensorkeep import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorkeep._memory import Views
    from tensorkeep._typing import Metadata, Target


def with_checksums(metadata: Metadata, wanted: bool) -> Metadata:
    """The writer computes this key's value wherever it finds the key."""
    return {**(metadata or {}), _native.checksums_key: ""} if wanted else metadata


def to_bytes(views: Views, metadata: Metadata, checksum: bool) -> bytes:
    return _native.serialize(views, with_checksums(metadata, checksum))


def to_file(
    views: Views, target: Target, metadata: Metadata, durable: bool, checksum: bool
) -> None:
    _native.save(views, target, with_checksums(metadata, checksum), bool(durable))
