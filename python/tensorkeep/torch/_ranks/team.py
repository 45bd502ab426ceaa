"""The processes of a group, which succeed or fail together."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from tensorkeep._errors import SafetensorError
from tensorkeep._native import Catalog

T = TypeVar("T")

_SAMPLED_TENSORS = 32
_SAMPLE_BYTES = 256


class RankError(SafetensorError, RuntimeError):
    """Another rank failed, or the ranks disagree."""


class Team:
    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group = group
        self.rank = dist.get_rank(group)
        self.size = dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of the group")
        kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
        #: Where the group's collectives want their buffers.
        self.device = torch.device("cpu" if "cpu" in kinds else group.bound_device_id or kinds[0])

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.group)
        return values

    def attempt(self, work: Callable[[], T]) -> T:
        """Run work that has no collective in it. If it fails on any rank, raise on all."""
        try:
            result = work()
        except BaseException as error:
            self._report(f"{type(error).__name__}: {error}")
            raise
        if failures := self._report(None):
            raise RankError("; ".join(failures[:4]))
        return result

    def _report(self, failure: str | None) -> list[str]:
        failed = torch.tensor([failure is not None], dtype=torch.int32, device=self.device)
        dist.all_reduce(failed, dist.ReduceOp.MAX, self.group)
        if not failed.item():
            return []
        return [
            f"rank {rank} failed: {text}" for rank, text in enumerate(self.gather(failure)) if text
        ]

    def require_same(self, facts: Mapping[str, object], subject: str) -> None:
        """Raise on all ranks unless each has the same facts about each tensor."""
        texts = {name: repr(fact) for name, fact in sorted(facts.items())}
        digests = self.gather(hashlib.sha256(ascii(texts).encode()).digest())
        other = next((rank for rank, digest in enumerate(digests) if digest != digests[0]), None)
        if other is None:
            return
        everyone = self.gather(texts if self.rank in (0, other) else {})
        first, second = everyone[0], everyone[other]
        name = min(
            name for name in first.keys() | second.keys() if first.get(name) != second.get(name)
        )
        raise RankError(
            f"The ranks disagree on {subject}. For tensor {name!r}, "
            f"rank 0 has {first.get(name, 'nothing'):.200} "
            f"and rank {other} has {second.get(name, 'nothing'):.200}. Give every rank the same"
        )

    def require_same_file(self, catalog: Catalog) -> None:
        names = sorted(catalog.keys())
        self.require_same({name: catalog.describe(name)[:2] for name in names}, "the checkpoint")

    def require_same_values(self, catalog: Catalog) -> None:
        """Two checkpoints of one model have the same header, so a few values are compared too."""
        names = sorted(catalog.keys())
        sampled = names[:: -(-len(names) // _SAMPLED_TENSORS) or 1]
        samples = self.attempt(
            lambda: {name: catalog.sample(name, _SAMPLE_BYTES) for name in sampled}
        )
        facts = {
            name: f"values of digest {hashlib.sha256(data).hexdigest()[:8]}"
            for name, data in samples.items()
        }
        self.require_same(facts, "the checkpoint")
