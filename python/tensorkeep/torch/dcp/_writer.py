"""Each rank's tensors as one safetensors file."""

import dataclasses
import io
import os
import secrets
import threading
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from tensorkeep import _arrays, _native
from tensorkeep._errors import SafetensorError
from tensorkeep._memory import View
from tensorkeep._saving import with_checksums
from tensorkeep.torch._tensors import checked_view_of
from tensorkeep.torch.dcp import _folder
from tensorkeep.torch.dcp._commit import Stored, commit

# A planner that caches gives a rank the plan of an earlier save, with that save's id in it, so the
# ranks cannot be told a new one. The names of their files still tell such saves apart.
_ID_WITH_CACHED_PLANS = "cached-plans"


class _ThreadsSave(threading.local):
    """The save that this thread runs. Two calls of `async_save` may share a writer."""

    writer: object = None
    folder = ""
    has_started = False


_save = _ThreadsSave()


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


def _id_and_rank(plan: SavePlan, planner: SavePlanner) -> tuple[str, int]:
    if getattr(planner, "_enable_plan_caching", False):
        return _ID_WITH_CACHED_PLANS, dist.get_rank() if dist.is_initialized() else 0
    save_id, rank = plan.storage_data
    return save_id, rank


class StorageWriter(storage.StorageWriter):
    """Saves into a folder that every rank sees, by its path or its URL.

    The checkpoint appears once all have finished. `durable=False` skips the flush to the device.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, durable: bool = True, checksum: bool = False
    ) -> None:
        self._folder = _folder.absolute(path, to_write=True)
        self._durable = bool(durable)
        self._checksum = bool(checksum)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            self._folder = folder = _folder.absolute(checkpoint_id, to_write=True)
            _save.writer, _save.folder, _save.has_started = self, folder, False

    def _folder_of_this_save(self) -> str:
        return _save.folder if _save.writer is self else self._folder

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return _folder.is_usable(checkpoint_id, to_write=True)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("a save needs collectives, to know that every rank has finished")
        if _save.writer is not self or _save.has_started:
            _save.writer, _save.folder = self, self._folder
        _save.has_started = True
        # Any later, a failure would leave the coordinator with cached plans that the ranks lack.
        if is_coordinator:
            if _folder.has_torchs_checkpoint(_save.folder):
                shown = _native.without_secrets(_save.folder)
                raise SafetensorError(f"{shown} holds a `.distcp` checkpoint. Choose another")
            _folder.make(_save.folder, self._durable)

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        save_id = secrets.token_hex(8)
        return [
            dataclasses.replace(plan, storage_data=(save_id, rank))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        save_id, rank = _id_and_rank(plan, planner)
        folder = self._folder_of_this_save()
        file = _folder.new_rank_file(folder, rank)
        views: dict[str, View] = {}
        results = []
        for item in plan.items:
            key = item.index.fqn
            while key in views or key == "__metadata__":
                key += f"+{len(views)}"
            view = views[key] = _view_of(item, planner.resolve_data(item))
            stored = Stored(save_id, file, key, view.dtype, list(view.shape))
            results.append(WriteResult(item.index, view.nbytes, stored))
        if views:
            metadata = with_checksums({_native.set_id_key: save_id, "format": "pt"}, self._checksum)
            _native.save(views, _native.join(folder, file), metadata, self._durable)
        done: Future[list[WriteResult]] = Future()
        done.set_result(results)
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        written = [result for of_rank in results for result in of_rank]
        commit(self._folder_of_this_save(), metadata, written, self._durable)
