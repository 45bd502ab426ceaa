"""Loading into weights that share memory."""

from collections import defaultdict
from collections.abc import Mapping

import torch

from tensorkeep._native import Catalog
from tensorkeep.torch._fill import fill
from tensorkeep.torch._sharing import duplicate_names, view_identity


class Ties:
    def __init__(self, tensors: Mapping[str, torch.Tensor], stored: Catalog) -> None:
        self._stored = stored
        groups = duplicate_names(tensors, preferred_names=stored.keys())
        #: For each name that can get its values through another, that other.
        self.through = {name: kept for kept, group in groups.items() for name in group}
        on_meta = defaultdict(list)
        for name, tensor in tensors.items():
            if tensor.is_meta:
                on_meta[view_identity(tensor)].append(name)
        for names in on_meta.values():
            kept, *others = sorted(names, key=lambda name: (name not in stored, name))
            self.through |= dict.fromkeys(others, kept)
        #: Names of one weight for which the checkpoint has different values.
        self.conflicts = [
            name
            for name, kept in self.through.items()
            if name in stored
            and view_identity(tensors[name]) == view_identity(tensors[kept])
            and not stored.same_values(name, kept)
        ]

    def fill(self, targets: Mapping[str, torch.Tensor]) -> None:
        """Where targets overlap the later wins, as in `load_state_dict`."""
        tied = {*self.through, *self.through.values()}
        fill(self._stored, {name: each for name, each in targets.items() if name not in tied})
        last = {view_identity(each): name for name, each in targets.items() if name in tied}
        winners = set(last.values())
        for name, target in targets.items():
            if name in winners:
                fill(self._stored, {name: target})
