"""Checking that the ranks' files make a whole checkpoint, and only then putting it in place."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.storage import WriteResult

from tensorkeep import _native
from tensorkeep._errors import SafetensorError
from tensorkeep.torch.dcp import _folder


class Stored(NamedTuple):
    """Where a rank put one item, and what it was. Cached plans do not notice a new dtype."""

    save_id: str
    file: str
    key: str
    dtype: str
    shape: list[int]


class _IncompleteError(Exception):
    """Says why the files are not one whole checkpoint."""


def _as_stored(sizes: Any, code: str) -> list[int]:
    """torch counts F4 values in pairs."""
    return [*sizes[:-1], 2 * sizes[-1]] if code == "F4" else list(sizes)


def _tensor_row(
    name: str,
    planned: TensorStorageMetadata,
    results: Sequence[WriteResult],
    files: Mapping[str, int],
) -> tuple[str, str, list[int], list[tuple[int, str, list[int], list[int]]]]:
    code, *others = sorted({result.storage_data.dtype for result in results})
    if others:
        raise _IncompleteError(f"the ranks hold tensor {name!r} as both {code} and {others[0]}")
    shape = _as_stored(planned.size, code)
    pieces = []
    for result in results:
        stored = result.storage_data
        start = _as_stored(result.index.offset or [0] * len(shape), code)
        pieces.append((files[stored.file], stored.key, start, stored.shape))
    boxes = {(tuple(start), tuple(size)) for _, _, start, size in pieces if all(size)}
    chunks = {
        (tuple(_as_stored(chunk.offsets, code)), tuple(_as_stored(chunk.sizes, code)))
        for chunk in planned.chunks
        if all(chunk.sizes)
    }
    if (count := sum(math.prod(size) for _, size in boxes)) != math.prod(shape):
        raise _IncompleteError(
            f"the ranks wrote {count:,} of the {math.prod(shape):,} values of tensor {name!r}"
        )
    if boxes != chunks:
        raise _IncompleteError(f"the ranks wrote other parts of tensor {name!r} than were planned")
    return name, code, shape, pieces


def _contents(
    metadata: Metadata, written: Sequence[WriteResult], files: Mapping[str, int]
) -> dict[str, Any]:
    save_id, *other_ids = {result.storage_data.save_id for result in written}
    if other_ids:
        raise _IncompleteError("the ranks followed the plans of different saves")
    by_name = defaultdict(list)
    for result in written:
        by_name[result.index.fqn].append(result)
    planned = metadata.state_dict_metadata
    if unplanned := by_name.keys() - planned.keys():
        raise _IncompleteError(f"a rank wrote {min(unplanned)!r}, which was not planned")
    tensors, values = [], []
    for name, entry in planned.items():
        if name not in by_name:
            raise _IncompleteError(f"no rank wrote {name!r}")
        if isinstance(entry, TensorStorageMetadata):
            tensors.append(_tensor_row(name, entry, by_name[name], files))
        else:
            stored = by_name[name][-1].storage_data
            values.append((name, files[stored.file], stored.key))
    paths = json.dumps(metadata.planner_data) if isinstance(metadata.planner_data, dict) else None
    return {"id": save_id, "tensors": tensors, "values": values, "paths": paths}


def commit(folder: str, metadata: Metadata, written: Sequence[WriteResult], durable: bool) -> None:
    shown = _native.without_secrets(folder)
    if not written:
        raise SafetensorError(f"{shown}: the state dict is empty, so nothing is saved")
    files = sorted({result.storage_data.file for result in written})
    try:
        contents = _contents(metadata, written, {name: at for at, name in enumerate(files)})
    except _IncompleteError as fault:
        raise SafetensorError(
            f"{shown}: {fault}, so nothing is saved and any older checkpoint is kept. Every rank "
            "that holds a part must join the save, with the same planner. If that caches its "
            "plans, they are out of date: save with `enable_plan_caching=False`"
        ) from None

    def write_manifest(path: str) -> None:
        _native.write_manifest(
            path, files=files, metadata={"format": "pt"}, durable=durable, **contents
        )

    _folder.commit(folder, files, write_manifest)
