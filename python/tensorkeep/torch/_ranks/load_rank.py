"""One rank's share of a checkpoint."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from tensorkeep._dtypes import cast_target
from tensorkeep._frameworks import materialize, parse_device
from tensorkeep._native import Catalog, is_url, resolved
from tensorkeep._options import open_options
from tensorkeep._plans import Plan, plan_text
from tensorkeep._typing import Adapters, Cut, Source
from tensorkeep.torch._fill import fill, stored_shape
from tensorkeep.torch._loading import allocate, freed_on_failure
from tensorkeep.torch._ranks import page_cache
from tensorkeep.torch._ranks.boxes import Box
from tensorkeep.torch._ranks.exchange import Want, read_together
from tensorkeep.torch._ranks.team import Team

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from torch.distributed.device_mesh import DeviceMesh


# The rank, the world's size, the stage and the number of stages.
_Place = tuple[int, int, int, int]


def open_for_ranks(path: Source, options: dict[str, Any], shares_cache: bool = False) -> Catalog:
    """What lies around a rank's share is worth reading only if other ranks will want it."""
    return Catalog.open(path, options | {"read_ahead": shares_cache})


class _Share:
    def __init__(
        self,
        path: Source,
        plan: Plan,
        dtype: Any,
        place: _Place,
        options: dict[str, Any],
        shares_cache: bool = False,
    ) -> None:
        for role, value in zip(("rank", "world_size", "stage", "stages"), place, strict=True):
            if not hasattr(value, "__index__") or not 0 <= value < 1 << 31:
                raise ValueError(f"{role} must be a whole number from 0, not {value!r}")
        self.rank, self.world_size, self.stage, self.stages = map(int, place)
        if isinstance(path, str) and is_url(path):
            path = resolved(path)  # so that the plan and the weights are of one commit
        self.shares_cache = shares_cache
        self.stored, self._cast_to = open_for_ranks(path, options, shares_cache), cast_target(dtype)
        if plan is None:
            plan = self.stored.packed_builtin_plan()
        self.partition = self.stored.partition(plan_text(plan, path), self.world_size, self.stages)
        self.own = self.stored.share(self.partition, self.rank, self.stage, self._cast_to)

    def whole(self) -> Catalog:
        """Return every rank's tensors, cast as this rank's are."""
        return self.stored.cast(self._cast_to) if self._cast_to else self.stored

    def cuts(self) -> dict[str, Cut]:
        """As torch counts, where F4 values are pairs."""
        cuts = self.partition.cuts(self.rank, self.stage)
        for name, (dimension, ranges, is_exclusive) in cuts.items():
            code, shape, _ = self.stored.describe(name)
            if code == "F4" and dimension == len(shape) - 1:
                cuts[name] = (
                    dimension,
                    [(start // 2, size // 2) for start, size in ranges],
                    is_exclusive,
                )
        return cuts

    def facts(self) -> dict[str, object]:
        """Describe the whole partition by each stage's first and last rank."""
        facts: dict[str, list[object]] = {name: [] for name in self.stored.keys()}
        for stage in range(self.stages):
            for rank in sorted({0, self.world_size - 1}):
                for name, (dimension, ranges, _) in self.partition.cuts(rank, stage).items():
                    part = "all" if dimension is None else f"{ranges} of dimension {dimension}"
                    facts[name].append(f"{part} on rank {rank} of stage {stage}")
        return {name: (self._cast_to or "uncast", *listed) for name, listed in facts.items()}

    def wants(self, tensors: dict[str, torch.Tensor]) -> list[Want]:
        wants = []
        for name, (dimension, ranges, _) in self.cuts().items():
            whole = Box.whole(stored_shape(self.stored, name))
            if dimension is None:
                wants.append(Want(name, whole, tensors[name]))
                continue
            parts = tensors[name].split_with_sizes([size for _, size in ranges], dimension)
            wants += [
                Want(name, whole.along(dimension, *each), part)
                for each, part in zip(ranges, parts, strict=True)
            ]
        return wants

    def fill_rest(self, tensors: dict[str, torch.Tensor]) -> None:
        """Read what is no box of a stored tensor, and so cannot be exchanged."""
        cuts = self.cuts()
        fill(self.own, {name: tensor for name, tensor in tensors.items() if name not in cuts})


def _load_together(share: _Share, device: str | int, team: Team) -> dict[str, torch.Tensor]:
    team.require_same_file(share.stored)
    team.require_same(share.facts(), "the plan")
    team.require_same_values(share.stored)
    with freed_on_failure() as tensors:
        if share.shares_cache:
            with page_cache.reading_through_it():
                team.attempt(lambda: tensors.update(materialize(share.own, "pt", device)))
            return tensors
        team.attempt(
            lambda: tensors.update(
                (name, allocate(share.own, name, device)) for name in share.own.keys()
            )
        )
        read_together(*team.attempt(lambda: (share.whole(), share.wants(tensors))), team)
        team.attempt(lambda: share.fill_rest(tensors))
    return tensors


def _load_dtensors(
    share: _Share, device: str | int, team: Team, mesh: DeviceMesh
) -> dict[str, torch.Tensor]:
    from tensorkeep.torch._ranks.dtensors import as_dtensor, placement_of  # noqa: PLC0415

    shapes = {name: stored_shape(share.stored, name) for name in share.own.keys()}
    placements = team.attempt(
        lambda: {
            name: placement_of(name, cut, shapes[name], share.rank, share.world_size)
            for name, cut in share.cuts().items()
        }
    )
    tensors = _load_together(share, device, team)
    for name, placement in placements.items():
        if placement is not None:
            tensors[name] = as_dtensor(tensors[name], mesh, placement, shapes[name])
    return tensors


def _place_in_team(
    team: Team, rank: int | None, world_size: int | None, stage: int | None, stages: int
) -> _Place:
    if world_size is None and (stages < 1 or team.size % stages):
        raise ValueError(f"a group of {team.size} cannot be cut into {stages} stages")
    size = team.size // stages if world_size is None else world_size
    if size < 1 or stages < 1:
        raise ValueError("world_size and stages must be 1 or more")
    if stage is None and stages > 1 and team.size != size * stages:
        raise ValueError("the group is not one copy of the model, so give each member's stage")
    own_stage = team.rank // size % stages if stage is None else stage
    return team.rank % size if rank is None else rank, size, own_stage, stages


def _place_in_mesh(
    mesh: DeviceMesh, rank: int | None, world_size: int | None, stage: int | None, stages: int
) -> _Place:
    if (
        mesh.ndim != 1
        or rank not in (None, mesh.get_local_rank())
        or world_size not in (None, mesh.size())
    ):
        raise ValueError("the mesh must have one dimension, and agree with rank and world_size")
    if stage is None and stages > 1:
        raise ValueError("a mesh does not tell the stage, so give it")
    return mesh.get_local_rank(), mesh.size(), stage or 0, stages


def load_rank(
    path: Source,
    plan: Plan = None,
    rank: int | None = None,
    world_size: int | None = None,
    *,
    stage: int | None = None,
    stages: int = 1,
    dtype: torch.dtype | str | None = None,
    device: str | int | torch.device | None = None,
    group: ProcessGroup | None = None,
    mesh: DeviceMesh | None = None,
    verify: bool = False,
    variant: str | None = None,
    adapters: Adapters = None,
) -> dict[str, torch.Tensor]:
    """Return one rank's share of anything that `tensorkeep.open` takes.

    `plan` is a dict such as `{"*.q_proj.weight": 0}`, JSON, a file of it, or None for the built-in
    one. `rank` and `world_size` count within a pipeline stage. With a `group`, all its members
    must call this: they read each byte once, and `rank`, `world_size` and `stage` default to their
    places in it. A one-dimensional `mesh` stands for its group, and makes the results DTensors.
    """
    options = open_options(verify=verify, variant=variant, adapters=adapters)
    if mesh is not None and group is None:
        group = mesh.get_group()
    if group is None:
        if rank is None or world_size is None or (stage is None and stages > 1):
            raise TypeError(
                "load_rank needs a group, or rank and world_size, and stage with stages"
            )
        alone = _Share(path, plan, dtype, (rank, world_size, stage or 0, stages), options)
        return materialize(alone.own, "pt", parse_device(device, current=True))

    team = Team(group)
    shares_cache = page_cache.is_shared(path, team)

    def prepare() -> tuple[_Share, str | int]:
        if mesh is None:
            place, wanted = _place_in_team(team, rank, world_size, stage, stages), device
        else:
            place = _place_in_mesh(mesh, rank, world_size, stage, stages)
            wanted = mesh.device_type if device is None else device
        share = _Share(path, plan, dtype, place, options, shares_cache)
        return share, parse_device(wanted, current=True)

    share, target = team.attempt(prepare)
    if mesh is None:
        return _load_together(share, target, team)
    return _load_dtensors(share, target, team, mesh)
