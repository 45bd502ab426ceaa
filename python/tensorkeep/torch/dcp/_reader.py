"""Any checkpoint, as a source for `dcp.load`."""

import io
import json
import os
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner
from torch.futures import Future

from tensorkeep import _arrays, _native
from tensorkeep._errors import SafetensorError
from tensorkeep._native import Catalog
from tensorkeep._options import open_options
from tensorkeep.torch._fill import check_has_memory, stored_shape
from tensorkeep.torch._ranks.boxes import Box
from tensorkeep.torch._ranks.dtensors import require_one_box
from tensorkeep.torch._ranks.exchange import Want, read_alone
from tensorkeep.torch._ranks.load_rank import open_for_ranks
from tensorkeep.torch._tensors import DTYPES
from tensorkeep.torch.dcp import _folder

_REPLACED = "{}: a save replaced the checkpoint while it was being opened. Load it again"


def _describe(catalog: Catalog, name: str) -> TensorStorageMetadata:
    """As one chunk: the native library finds the pieces of whatever box is asked."""
    shape = stored_shape(catalog, name)
    chunk = ChunkStorageMetadata(torch.Size([0] * len(shape)), shape)
    return TensorStorageMetadata(
        TensorProperties(DTYPES[catalog.describe(name)[0]]), shape, [chunk]
    )


class StorageReader(storage.StorageReader):
    """Reads what `StorageWriter` saves, and the tensors of anything that `tensorkeep.open` takes.

    That includes the folders of torch's `HuggingFaceStorageWriter` and `FileSystemWriter`.
    """

    def __init__(self, path: str | os.PathLike[str], *, verify: bool = False) -> None:
        self._path = _folder.absolute(path, to_write=False)
        self._verify = bool(verify)
        self._values: dict[str, tuple[Catalog, str]] = {}

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            self._path = _folder.absolute(checkpoint_id, to_write=False)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return _folder.is_usable(checkpoint_id, to_write=False)

    @property
    def _shown(self) -> str:
        return _native.without_secrets(self._path)

    def _open_values(self, folder: str) -> Any:
        """Note where each value is, and return each name's path in the nested state."""
        manifest_path = _folder.manifest_in(folder)
        listed, values, paths = _native.read_manifest(manifest_path)
        opened = [os.fsdecode(name) for name in self._catalog.files()]
        # The catalog's names have lost a URL's secrets, so only their ends can be compared.
        if list(map(os.path.basename, opened)) != list(map(os.path.basename, listed)):
            raise SafetensorError(_REPLACED.format(self._shown))
        options = open_options(verify=self._verify)
        files = {
            at: open_for_ranks(_native.join(folder, listed[at]), options)
            for at in {at for _, at, _ in values}
        }
        self._values = {name: (files[at], key) for name, at, key in values}
        try:
            return {name: tuple(path) for name, path in json.loads(paths or "{}").items()}
        except TypeError as error:
            shown = _native.without_secrets(manifest_path)
            raise SafetensorError(f"{shown}: its paths are malformed ({error})") from None

    def read_metadata(self) -> Metadata:
        path = _native.resolved(self._path) if _native.is_url(self._path) else self._path
        # Beside another checkpoint, the native library refuses to choose.
        is_ours = _folder.has_only_our_checkpoint(path)
        # The URL of a file does not pass its query on to the files that it names.
        has_query = _native.is_url(path) and path.startswith("http") and "?" in path
        source = _folder.manifest_in(path) if is_ours and not has_query else path
        self._catalog, self._values = open_for_ranks(source, open_options(verify=self._verify)), {}
        paths = self._open_values(path) if is_ours else None
        entries: dict[str, Any] = {
            name: _describe(self._catalog, name) for name in self._catalog.keys()
        }
        entries |= dict.fromkeys(
            self._catalog.skipped().keys() - entries.keys(), BytesStorageMetadata()
        )
        return Metadata(entries, planner_data=paths or {name: (name,) for name in entries})

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        """`read_metadata` has opened everything."""

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        plan.storage_data = [os.path.basename(name) for name in self._catalog.files()]
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        if any(plan.storage_data != plans[0].storage_data for plan in plans):
            raise SafetensorError(f"{self._shown}: the ranks see different saves. Load it again")
        return plans

    def _read_value(self, name: str, planner: LoadPlanner) -> io.BytesIO:
        if name not in self._values:
            raise SafetensorError(
                f"{self._shown}: {name!r} is stored as a pickle, which is not loaded. Leave it "
                "out, or load a checkpoint that you trust with torch's own reader"
            )
        if type(planner).load_bytes is DefaultLoadPlanner.load_bytes:
            raise SafetensorError(
                f"{name!r} is not a tensor, and the planner would unpickle it. "
                "Pass `planner=tensorkeep.torch.dcp.LoadPlanner()`"
            )
        catalog, key = self._values[name]
        return io.BytesIO(catalog.tensors(_arrays.ADAPTER, None, [key])[key].tobytes())

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        for name, value in getattr(planner, "state_dict", {}).items():
            require_one_box(name, value)
        values = [item for item in plan.items if item.type == LoadItemType.BYTE_IO]
        tensors = [item for item in plan.items if item.type != LoadItemType.BYTE_IO]
        for item in values:
            planner.load_bytes(item, self._read_value(item.storage_index.fqn, planner))
        # Other planners may lend one buffer to every item, or change the values in `commit_tensor`.
        is_plain = type(planner).commit_tensor is DefaultLoadPlanner.commit_tensor
        for batch in [tensors] if is_plain else [[item] for item in tensors]:
            wants = []
            for item in batch:
                target = planner.resolve_tensor(item).detach()
                name, box = (
                    item.storage_index.fqn,
                    Box(tuple(item.storage_offsets), tuple(item.lengths)),
                )
                if target.shape != box.size:
                    raise SafetensorError(
                        f"tensor {name!r}: a part of {box.size} cannot fill {target.shape}"
                    )
                check_has_memory(name, target)
                wants.append(Want(name, box, target))
            read_alone(self._catalog, wants)
            for item, want in zip(batch, wants, strict=True):
                planner.commit_tensor(item, want.target)
        done: Future[None] = Future()
        done.set_result(None)
        return done
