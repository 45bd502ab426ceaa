"""Saving in the Hugging Face Hub's sharded layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch

from tensorkeep import _native
from tensorkeep._memory import views_of
from tensorkeep._saving import with_checksums
from tensorkeep._typing import Metadata, Path
from tensorkeep.torch._files import check_all_savable
from tensorkeep.torch._sharing import view_identity
from tensorkeep.torch._tensors import view_of

if TYPE_CHECKING:
    from tensorkeep._lazy_tensor import LazyTensor


def save_sharded(
    tensors: Mapping[str, torch.Tensor | LazyTensor],
    folder: Path,
    max_shard_size: int | str = "5GB",
    metadata: Metadata = None,
    *,
    durable: bool = True,
    checksum: bool = False,
) -> None:
    """Replace the model in `folder` with shards and their index, atomically.

    If one shard holds everything, it is `model.safetensors` and there is no index. A tied weight
    is stored under its first name, and the metadata maps its other names to that one. Lazy
    tensors are read as they are written, and each of their names is stored.
    """
    first_names: dict[object, str] = {}
    aliases = {}
    for name, tensor in check_all_savable(tensors).items():
        first = first_names.setdefault(view_identity(tensor), name)
        if first != name and tensor.numel():
            aliases[name] = first
    stored = {name: tensor for name, tensor in tensors.items() if name not in aliases}
    # Transformers wants to be told the framework.
    metadata = {**aliases, "format": "pt", **(metadata or {})}
    views = views_of(stored, view_of)
    _native.save_sharded(
        views, folder, str(max_shard_size), with_checksums(metadata, checksum), bool(durable)
    )
