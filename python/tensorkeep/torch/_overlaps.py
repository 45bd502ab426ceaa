"""Which strided views have a byte in common, without comparing each with every other."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

# Exact overlap is NP-hard in the rank. Past this much work, two views count as overlapping.
_OVERLAP_WORK = 1_000_000
# Sorting so many runs takes about as long as comparing one pair of views.
_RUNS_PER_PAIR = 20
# Sorting them takes about 200 MB.
_MOST_RUNS = 1 << 22


class Footprint(NamedTuple):
    """The addresses of a view: runs of adjacent bytes, repeated along each axis."""

    start: int
    run: int
    #: Each one's step in bytes and its length, the smallest step first.
    axes: tuple[tuple[int, int], ...]

    @staticmethod
    def of(start: int, item_size: int, shape: Sequence[int], strides: Sequence[int]) -> Footprint:
        run = item_size
        axes: list[tuple[int, int]] = []
        for stride, length in sorted(zip(strides, shape, strict=True)):
            step = stride * item_size
            if length == 1 or step == 0:
                continue
            if step <= run and not axes:
                run += step * (length - 1)
            else:
                axes.append((step, length))
        return Footprint(start, run, tuple(axes))

    @property
    def end(self) -> int:
        return self.start + self.run + sum(step * (length - 1) for step, length in self.axes)

    @property
    def run_count(self) -> int:
        return math.prod(length for _, length in self.axes)

    def folded(self, origin: int, period: int) -> Footprint:
        """Return its place in a row, if memory from `origin` is cut into rows of `period` bytes."""
        axes = tuple(axis for axis in self.axes if axis[0] % period)
        return Footprint((self.start - origin) % period, self.run, axes)

    def run_starts(self, origin: int) -> Any:
        starts = np.array([self.start - origin], np.int64)
        for step, length in self.axes:
            starts = (np.arange(length)[:, None] * step + starts).reshape(-1)
        return starts

    def as_array(self) -> Any:
        """Return an array at these addresses. It is never read: they may be a device's."""
        interface = {
            "version": 3,
            "data": (self.start, True),
            "typestr": "|u1",
            "shape": (self.run, *(length for _, length in self.axes)),
            "strides": (1, *(step for step, _ in self.axes)),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


class _Groups:
    """Disjoint sets of numbers."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def leader(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def join(self, first: int, second: int) -> None:
        self._parents[self.leader(second)] = self.leader(first)


def _outermost(views: Sequence[Footprint], groups: _Groups) -> dict[int, Footprint]:
    """Join each view to one that holds all of it, and return the rest. `views` is sorted."""
    kept: dict[Footprint, int] = {}
    cover, cover_end = 0, 0
    for number, view in enumerate(views):
        if view.end <= cover_end:
            groups.join(cover, number)
        elif view in kept:
            groups.join(kept[view], number)
        else:
            kept[view] = number
            if not view.axes:
                cover, cover_end = number, view.end
    return {number: view for view, number in kept.items()}


def _chains(views: Mapping[int, Footprint]) -> Iterator[dict[int, Footprint]]:
    """Split the views wherever none reaches across."""
    chain: dict[int, Footprint] = {}
    reach = 0
    for number, view in sorted(views.items(), key=lambda pair: pair[1].start):
        if chain and view.start >= reach:
            yield chain
            chain = {}
        chain[number] = view
        reach = max(reach, view.end)
    yield chain


def _clusters(views: Mapping[int, Footprint]) -> Iterator[list[int]]:
    """Yield sets of views such that no two of different sets overlap.

    Columns and tiles interleave, but fall apart once the rows are folded onto each other. Each
    fold takes away the outermost axis of every view.
    """
    for chain in _chains(views):
        if len(chain) < 2:
            continue
        origin = min(view.start for view in chain.values())
        if period := math.gcd(*(view.axes[-1][0] for view in chain.values() if view.axes)):
            folded = {number: view.folded(origin, period) for number, view in chain.items()}
            if all(view.end <= period for view in folded.values()):
                yield from _clusters(folded)
                continue
        yield list(chain)


def _join_by_runs(views: Mapping[int, Footprint], groups: _Groups) -> None:
    origin = min(view.start for view in views.values())
    counts = [view.run_count for view in views.values()]
    starts = np.concatenate([view.run_starts(origin) for view in views.values()])
    order = np.argsort(starts)
    ends = (starts + np.repeat([view.run for view in views.values()], counts))[order]
    owners = np.repeat(list(views), counts)[order]
    # A run that starts inside an earlier one is connected to the run just before it.
    inside = starts[order][1:] < np.maximum.accumulate(ends)[:-1]
    base = max(views) + 1
    for pair in np.unique(owners[:-1][inside] * base + owners[1:][inside]).tolist():
        groups.join(*divmod(pair, base))


def _overlap(first: Any, second: Any) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_OVERLAP_WORK))  # type: ignore[call-overload,unused-ignore,arg-type]
    except RuntimeError:
        return True


def _join_by_pairs(views: Iterable[tuple[int, Footprint]], groups: _Groups) -> None:
    """`views` is sorted by where each starts."""
    reaching: list[tuple[int, int, Any]] = []
    for number, view in views:
        addresses = view.as_array()
        reaching = [earlier for earlier in reaching if earlier[1] > view.start]
        for other, _, theirs in reaching:
            if groups.leader(other) != groups.leader(number) and _overlap(addresses, theirs):
                groups.join(other, number)
        reaching.append((number, view.end, addresses))


def overlapping_groups(named: Mapping[str, Footprint]) -> list[set[str]]:
    """Group the names such that views with a byte in common are together."""
    names = sorted(named, key=lambda name: (named[name].start, -named[name].end))
    views = [named[name] for name in names]
    groups = _Groups(len(views))
    for numbers in _clusters(_outermost(views, groups)):
        cluster = {number: views[number] for number in sorted(numbers)}
        runs = sum(view.run_count for view in cluster.values())
        if runs <= min(_MOST_RUNS, _RUNS_PER_PAIR * math.comb(len(cluster), 2)):
            _join_by_runs(cluster, groups)
        else:
            _join_by_pairs(cluster.items(), groups)
    members = defaultdict(set)
    for number, name in enumerate(names):
        members[groups.leader(number)].add(name)
    return list(members.values())
