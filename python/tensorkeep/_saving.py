"""What every framework's `save` and `save_file` do with its views."""

from __future__ import annotations

import os
import sys

from tensorkeep import _native
from tensorkeep._errors import SafetensorError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorkeep._memory import Views
    from tensorkeep._typing import Metadata, Target


def with_checksums(metadata: Metadata, wanted: bool) -> Metadata:
    """The writer computes this key's value wherever it finds the key."""
    return {**(metadata or {}), _native.checksums_key: ""} if wanted else metadata


def refuse_url_taken_for_path(target: Target) -> None:
    """For callers that were not written for tensorkeep, such as Transformers and Accelerate.

    Given "s3://bucket/run", they make the local folder "s3:/bucket/run" and put their other files
    there. With the weights in the bucket, neither place would hold a checkpoint.
    """
    if not (isinstance(target, str) and "://" in target and _native.is_url(target)):
        return
    if not target.lower().startswith("file:") and os.path.isdir(os.path.dirname(target)):
        shown = _native.without_secrets(target)
        raise SafetensorError(
            f"{shown}: the program has taken this URL for a path, and made the local folder "
            f"'{shown.partition('/')[0]}' for the checkpoint's other files. Give it a local folder "
            "and upload that. If an earlier run left the folder, remove it"
        )


def to_bytes(views: Views, metadata: Metadata, checksum: bool) -> bytes:
    return _native.serialize(views, with_checksums(metadata, checksum))


def to_file(
    views: Views, target: Target, metadata: Metadata, durable: bool, checksum: bool
) -> None:
    if hasattr(sys.modules.get("safetensors"), "__tensorkeep__"):
        refuse_url_taken_for_path(target)
    _native.save(views, target, with_checksums(metadata, checksum), bool(durable))
