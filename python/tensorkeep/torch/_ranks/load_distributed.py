"""Filling a model whose parameters are DTensors."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

import torch
from torch import nn

from tensorkeep._native import Catalog
from tensorkeep._options import open_options
from tensorkeep._typing import Adapters, Source
from tensorkeep.torch._fill import check_has_memory, stored_shape
from tensorkeep.torch._load_model import load_error
from tensorkeep.torch._ranks import page_cache
from tensorkeep.torch._ranks.exchange import Want, read_alone, read_together
from tensorkeep.torch._ranks.load_rank import open_for_ranks
from tensorkeep.torch._ranks.team import Team

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


def _match(model: nn.Module, stored: Catalog) -> tuple[list[Want], set[str], set[str]]:
    """Return what this rank wants, the names that are missing, and all that the model has."""
    from tensorkeep.torch._ranks.dtensors import local_part  # noqa: PLC0415

    state = model.state_dict(keep_vars=True)
    own = {id(each) for each in (*model.parameters(), *model.buffers())}
    tied = defaultdict(list)
    for key, tensor in state.items():
        tied[id(tensor)].append(key)
    wants, faults = [], []
    missing: set[str] = set()
    for identity, names in tied.items():
        # As in `load_state_dict`, the last name of a tied weight wins.
        name = next((name for name in reversed(names) if name in stored), None)
        if name is None:
            missing.add(names[0])
        elif identity not in own:
            faults.append(f"{name} is made by a hook, so it cannot be filled in place.")
        elif state[name].shape != (shape := stored_shape(stored, name)):
            faults.append(
                f"size mismatch for {name}: the checkpoint has {shape}, "
                f"and the model {state[name].shape}."
            )
        elif state[name].is_meta:
            faults.append(f"{name} is on the meta device. Call `model.to_empty(device=...)` first.")
        elif part := local_part(name, state[name]):
            check_has_memory(name, part[1])
            wants.append(Want(name, *part))
    if faults:
        raise load_error(model, faults[:8])
    return wants, missing, set(state)


def load_distributed(
    model: nn.Module,
    path: Source,
    strict: bool = True,
    *,
    group: ProcessGroup | None = None,
    verify: bool = False,
    variant: str | None = None,
    adapters: Adapters = None,
) -> tuple[set[str], list[str]]:
    """Fill an FSDP2, tensor-parallel or replicated model in place, reading each byte once.

    Every member of `group`, by default the world, must call it. Returns the names that this rank
    misses, and the stored names that no rank has; with `strict`, any is an error.
    """
    distributed = torch.distributed
    options = open_options(verify=verify, variant=variant, adapters=adapters)
    team = Team(distributed.distributed_c10d._get_default_group() if group is None else group)
    shares_cache = page_cache.is_shared(path, team)
    stored = team.attempt(lambda: open_for_ranks(path, options, shares_cache))
    team.require_same_file(stored)
    wants, missing, names = team.attempt(lambda: _match(model, stored))
    unexpected = sorted(set(stored.keys()).difference(*team.gather(names)))

    def check_names() -> None:
        kinds = ("Missing", missing), ("Unexpected", unexpected)
        faults = [
            f"{kind} key(s) in state_dict: {sorted(listed)}" for kind, listed in kinds if listed
        ]
        if strict and faults:
            raise load_error(model, faults)

    team.attempt(check_names)
    team.require_same_values(stored)
    if shares_cache:
        with page_cache.reading_through_it(), torch.no_grad():
            team.attempt(lambda: read_alone(stored, [want for want in wants if want.box.elements]))
    else:
        read_together(stored, wants, team)
    return missing, unexpected
