"""Between a plan's cuts and DTensor's placements."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.checkpoint.planner_helpers import _create_chunk_list
from torch.distributed.device_mesh import DeviceMesh

from tensorkeep._errors import SafetensorError
from tensorkeep._typing import Cut
from tensorkeep.torch._ranks.boxes import Box

if TYPE_CHECKING or torch.__version__ >= "2.5.0.dev":  # torch compares these as versions
    from torch.distributed.tensor import DTensor, Placement, Replicate, Shard, placement_types
else:
    from torch.distributed._tensor import DTensor, Replicate, Shard, placement_types
    from torch.distributed._tensor.placement_types import Placement


def _chunk(size: int, rank: int, world_size: int) -> tuple[int, int]:
    step = -(-size // world_size)
    start = min(size, step * rank)
    return start, min(step, size - start)


def placement_of(
    name: str, cut: Cut, shape: Sequence[int], rank: int, world_size: int
) -> Placement | None:
    """Return None for a tensor that only this rank has."""
    dimension, ranges, is_exclusive = cut
    if is_exclusive:
        return None
    if dimension is None:
        return Replicate()
    section = shape[dimension] // len(ranges)
    start, size = _chunk(section, rank, world_size)
    if ranges == [(index * section + start, size) for index in range(len(ranges))]:
        if len(ranges) == 1:
            return Shard(dimension)
        if not hasattr(placement_types, "_StridedShard"):
            raise SafetensorError(
                f"tensor {name!r}: a DTensor that is split by sections needs torch 2.5 or later, "
                f"and this is {torch.__version__}. Load without a mesh, or upgrade torch"
            )
        return placement_types._StridedShard(dimension, split_factor=len(ranges))
    if world_size == 1:
        return Replicate()
    raise SafetensorError(
        f"tensor {name!r}: no DTensor placement describes shared KV heads or unequal sections. "
        "Load without a mesh, or replicate the tensor"
    )


def as_dtensor(
    local: torch.Tensor, mesh: DeviceMesh, placement: Placement, shape: torch.Size
) -> DTensor:
    strides = torch.empty(shape, device="meta").stride()
    return DTensor.from_local(local, mesh, [placement], shape=shape, stride=strides)


def require_one_box(name: str, tensor: object) -> None:
    """torch takes every local part for one box, and would scramble one that has several."""
    placements = tensor.placements if isinstance(tensor, DTensor) else ()
    for position, placement in enumerate(placements):
        # FSDP over tensor parallelism is strided too, and a later split makes it one box again.
        later = [getattr(each, "dim", None) for each in placements[position + 1 :]]
        if (
            getattr(placement, "split_factor", 1) > 1
            and getattr(placement, "dim", None) not in later
        ):
            raise SafetensorError(
                f"tensor {name!r} is split by sections. Load it with `load_rank` and a plan"
            )


def local_part(name: str, tensor: Any) -> tuple[Box, torch.Tensor] | None:
    """Return the box that this rank holds of any tensor, and its memory."""
    if not isinstance(tensor, DTensor):
        return Box.whole(tensor.shape), tensor
    if any(each.is_partial() for each in tensor.placements):
        raise SafetensorError(f"tensor {name!r} is a partial sum, which has no stored values")
    if tensor.device_mesh.get_coordinate() is None:
        return None
    require_one_box(name, tensor)
    (chunk,) = _create_chunk_list(tensor)
    return Box(tuple(chunk.offsets), tuple(chunk.sizes)), tensor.detach().to_local()  # type: ignore[attr-defined]
