"""How tensors to be saved are described to the native library."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, TypeAlias

    from tensorkeep._native import Tensor

    #: Tensors to be saved. Those that are lazy are read as they are written.
    Views: TypeAlias = Mapping[str, "View | Tensor"]


class View:
    """A tensor in memory, which `owner` keeps alive.

    `shape` is the header's. `strides` are in bytes; with none, the `nbytes` at `address` are
    row-major and little-endian. Those of a GPU are so, and have a `device`: whether it is HIP, its
    index and a stream.
    """

    __slots__ = ("address", "big_endian", "device", "dtype", "nbytes", "owner", "shape", "strides")

    def __init__(
        self,
        owner: object,
        dtype: str,
        shape: Sequence[int],
        address: int,
        nbytes: int,
        strides: Sequence[int] | None = None,
        big_endian: bool = False,
        device: tuple[bool, int, int] | None = None,
    ) -> None:
        self.owner = owner
        self.dtype = dtype
        self.shape = shape
        self.address = address
        self.nbytes = nbytes
        self.strides = strides
        self.big_endian = big_endian
        self.device = device


def lazy_class() -> type | None:
    """Return `LazyTensor`, or None if it was never imported, so that no tensor can be one."""
    return getattr(sys.modules.get("tensorkeep._lazy_tensor"), "LazyTensor", None)


def views_of(tensors: Mapping[str, Any], view_of: Callable[[str, Any], View]) -> Views:
    """Describe every tensor of a mapping."""
    if not hasattr(tensors, "items"):
        raise TypeError(f"expected a dict of tensors by name, not {type(tensors).__name__}")
    lazy: Any = lazy_class()
    return {
        name: tensor._values() if type(tensor) is lazy else view_of(name, tensor)
        for name, tensor in tensors.items()
    }
