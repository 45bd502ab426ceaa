"""Dense blocks of a tensor."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch


class Box(NamedTuple):
    start: tuple[int, ...]
    size: tuple[int, ...]

    @staticmethod
    def whole(shape: Sequence[int]) -> "Box":
        return Box((0,) * len(shape), tuple(shape))

    @property
    def elements(self) -> int:
        return math.prod(self.size)

    def along(self, dimension: int, start: int, size: int) -> "Box":
        before, after = slice(dimension), slice(dimension + 1, None)
        return Box(
            (*self.start[before], start, *self.start[after]),
            (*self.size[before], size, *self.size[after]),
        )

    def overlap(self, other: "Box") -> "Box | None":
        start = tuple(map(max, self.start, other.start))
        ends = zip(self.start, self.size, other.start, other.size, strict=True)
        size = tuple(
            min(a + m, b + n) - first for (a, m, b, n), first in zip(ends, start, strict=True)
        )
        return Box(start, size) if all(each > 0 for each in size) else None

    def is_one_run(self, shape: Sequence[int]) -> bool:
        outer = next((axis for axis, size in enumerate(self.size) if size > 1), len(shape))
        return self.size[outer + 1 :] == tuple(shape[outer + 1 :])

    def within(self, tensor: torch.Tensor, outer: "Box") -> torch.Tensor:
        """Return this box's part of `tensor`, which holds the box `outer`."""
        for axis, (start, size) in enumerate(zip(self.start, self.size, strict=True)):
            if size != outer.size[axis]:
                tensor = tensor.narrow(axis, start - outer.start[axis], size)
        return tensor


def runs_of(shape: Sequence[int], most: int) -> Iterator[Box]:
    """Cut a tensor into boxes of at most `most` elements, each one stretch of it, in order."""
    if math.prod(shape) <= most:
        yield Box.whole(shape)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    inner = tuple(shape[axis + 1 :])
    step = most // math.prod(inner)
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            size = min(step, shape[axis] - start)
            yield Box((*outer, start, *(0,) * len(inner)), (*(1,) * axis, size, *inner))
