"""Each rank's tensors as one safetensors file."""

import dataclasses
import io
import os
import secrets
from typing import Any

import numpy as np
import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from tensorkeep import _arrays, _native
from tensorkeep._errors import SafetensorError
from tensorkeep._memory import View
from tensorkeep._saving import with_checksums
from tensorkeep.torch._tensors import CODES, checked_view_of
from tensorkeep.torch.dcp import _folder


def _view_of(item: WriteItem, data: torch.Tensor | io.BytesIO) -> View:
    name = item.index.fqn
    if isinstance(data, torch.Tensor):
        return checked_view_of(name, data.detach())
    encoded = data.getvalue()
    if encoded[8:9] != b"{":
        raise SafetensorError(
            f"{name!r} is not a tensor, and the planner pickled it. "
            "Pass `planner=tensorkeep.torch.dcp.SavePlanner()`"
        )
    return _arrays.view_of(name, np.frombuffer(encoded, np.uint8))


def _as_stored(sizes: Any, code: str) -> list[int]:
    """torch counts F4 values in pairs."""
    return [*sizes[:-1], 2 * sizes[-1]] if code == "F4" else list(sizes)


class StorageWriter(storage.StorageWriter):
    """Saves into a folder that every rank sees. The checkpoint appears once all have finished.

    `durable=False` skips the flush to the device.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, durable: bool = True, checksum: bool = False
    ) -> None:
        self._folder = _folder.absolute(path)
        self._durable = bool(durable)
        self._checksum = bool(checksum)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            self._folder = _folder.absolute(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return _folder.is_local(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("a save needs collectives, to know that every rank has finished")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        if _folder.has_torchs_checkpoint(self._folder):
            raise SafetensorError(f"{self._folder} holds a `.distcp` checkpoint. Choose another")
        _folder.make(self._folder, self._durable)
        save_id = secrets.token_hex(8)
        return [
            dataclasses.replace(plan, storage_data=(save_id, rank))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        save_id, rank = plan.storage_data
        file = _folder.rank_file(rank, save_id)
        views: dict[str, View] = {}
        results = []
        for item in plan.items:
            key = item.index.fqn
            while key in views or key == "__metadata__":
                key += "+"
            views[key] = _view_of(item, planner.resolve_data(item))
            results.append(
                WriteResult(item.index, views[key].nbytes, (save_id, file, key, views[key].shape))
            )
        if views:
            metadata = with_checksums({_folder.ID_KEY: save_id, "format": "pt"}, self._checksum)
            _native.save(views, os.path.join(self._folder, file), metadata, self._durable)
        done: Future[list[WriteResult]] = Future()
        done.set_result(results)
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        written = [result for of_rank in results for result in of_rank]
        if not written:
            raise SafetensorError(f"{self._folder}: the state dict is empty, so nothing is saved")
        files = {
            name: at for at, name in enumerate(sorted({each.storage_data[1] for each in written}))
        }
        tensors: dict[str, Any] = {
            name: {
                "dtype": (code := CODES[entry.properties.dtype]),
                "shape": _as_stored(entry.size, code),
                "pieces": [],
            }
            for name, entry in metadata.state_dict_metadata.items()
            if isinstance(entry, TensorStorageMetadata)
        }
        values = {}
        for result in written:
            _, file, key, shape = result.storage_data
            place = {"file": files[file], "name": key}
            if entry := tensors.get(result.index.fqn):
                start = _as_stored(result.index.offset or (), entry["dtype"])
                entry["pieces"].append(
                    place | {"from": [0] * len(shape), "size": list(shape), "to": start}
                )
            else:
                values[result.index.fqn] = place
        manifest = {
            "version": _folder.VERSION,
            "id": written[0].storage_data[0],
            "files": list(files),
            "metadata": {"format": "pt"},
            "tensors": tensors,
            "values": values,
            "paths": metadata.planner_data if isinstance(metadata.planner_data, dict) else None,
        }
        _folder.commit(self._folder, manifest, self._durable)
