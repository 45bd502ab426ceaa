"""`safe_open.prefetch`: its plan, and the loader that it returns."""

from __future__ import annotations

from tensorkeep._errors import SafetensorError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    from typing_extensions import Self

    from tensorkeep._native import Catalog

    Plan = Mapping[str, slice | None]


def _rows(name: str, rows: object, shape: list[int], nbytes: int) -> tuple[int, int]:
    """Return the first row that a plan's slice takes, and how many."""
    if not isinstance(rows, slice):
        raise SafetensorError(
            f"prefetch plan values must be None or a slice, got {type(rows).__name__} for {name}"
        )
    if not shape:
        raise SafetensorError(f"cannot slice rows of the 0-d tensor {name}")
    for role, bound in ("start", rows.start), ("stop", rows.stop):
        if bound is not None and not hasattr(bound, "__index__"):
            raise SafetensorError(f"prefetch plan slice bounds for {name} must be integers or None")
        # Python would clamp it, and a plan for another model would then load in silence.
        if bound is not None and abs(bound.__index__()) > shape[0]:
            raise SafetensorError(
                f"prefetch plan slice {role} {bound} for {name} is out of range for {shape[0]} rows"
            )
    try:
        start, stop, step = rows.indices(shape[0])
    except (TypeError, ValueError) as error:
        raise SafetensorError(f"invalid prefetch plan slice for {name}: {error}") from None
    if step != 1:
        raise SafetensorError(f"prefetch plan slices must have step 1, got {step} for {name}")
    if nbytes and nbytes % shape[0]:
        raise SafetensorError(f"cannot slice rows of {name}: a row is not a whole number of bytes")
    return start, max(stop - start, 0)


def _planned(catalog: Catalog, plan: Plan) -> Catalog:
    if not hasattr(plan, "items"):
        raise TypeError(f"plan must be a dict of names to slices or None, not {type(plan)}")
    boxes = {}
    for name, rows in plan.items():
        if not isinstance(name, str):
            raise SafetensorError(f"prefetch plan keys must be tensor names, and {name!r} is not")
        _, shape, nbytes = catalog.describe(name)
        start, size = [0] * len(shape), list(shape)
        if rows is not None:
            start[0], size[0] = _rows(name, rows, shape, nbytes)
        boxes[catalog.index_of(name)] = name, name, start, size
    if not boxes:
        raise SafetensorError("prefetch plan selects no tensors")
    return catalog.parts([boxes[index] for index in sorted(boxes)])


class PrefetchLoader:
    """What `safe_open.prefetch` returns. It gives each tensor once, and outlives the handle.

    Any number of threads may take from it. A tensor is ready on every stream when it is given.
    """

    __module__ = "tensorkeep"

    def __init__(
        self, catalog: Catalog, plan: Plan | None, device: str | int, threads: int
    ) -> None:
        from tensorkeep.torch._queue import TensorQueue  # noqa: PLC0415
        from tensorkeep.torch._tensors import DTYPES  # noqa: PLC0415

        catalog = catalog if plan is None else _planned(catalog, plan)
        #: The position of each name.
        self._planned = {name: index for index, name in enumerate(catalog.keys())}
        for name, index in self._planned.items():
            if catalog.dtype(index) not in DTYPES:
                raise SafetensorError(
                    f"prefetch cannot hand out dtype {catalog.dtype(index)}: torch has no matching "
                    f"dtype. Leave {name} out of the plan"
                )
        self._queue = TensorQueue(device, threads)
        self._waiting = dict(zip(self._planned, self._queue.add(catalog), strict=True))
        self._is_closed = False

    def names(self) -> list[str]:
        """Return every name in the plan, in the order of the file."""
        return list(self._planned)

    def __len__(self) -> int:
        return len(self._planned)

    def _take(self, name: str, following: str = "") -> Any:
        """Return None if it was taken before."""
        ticket = self._waiting.pop(name, None)
        if self._is_closed:
            raise SafetensorError("prefetch loader closed")
        if ticket is None:
            return None
        try:
            return self._queue.take(ticket, self._waiting.get(following) if following else None)
        except BaseException:
            self._waiting[name] = ticket
            raise
        finally:
            if self._is_closed:  # by another thread, meanwhile
                self.close()

    def take(self, name: str) -> Any:
        """Return a tensor, or the rows of it that the plan names, once it has arrived."""
        if name not in self._planned:
            raise SafetensorError(f"tensor {name} is not in the prefetch plan")
        tensor = self._take(name)
        if tensor is None:
            raise SafetensorError(
                f"{name}: tensor already delivered (prefetch hands each tensor out once, via take "
                "or iteration)"
            )
        return tensor

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """Yield `(name, tensor)` for what has not been taken, in the order of the file."""
        names = self.names()
        for name, following in zip(names, [*names[1:], ""], strict=False):
            # In a list, so that this frame does not hold it while the next is read.
            taken = [self._take(name, following)]
            if taken[0] is not None:
                yield name, taken.pop()

    def close(self) -> None:
        """Stop reading, and free what was not taken."""
        is_early, self._is_closed = bool(self._waiting), True
        self._waiting.clear()
        self._queue.close(is_early=is_early)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _exc_type: object, _exc_value: object, _traceback: object) -> None:
        self.close()
