"""Stored tensors for a module's own loading code, read only if that code looks at their values."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from tensorkeep._native import Catalog
from tensorkeep.torch._fill import fill, stored_shape
from tensorkeep.torch._tensors import DTYPES, adapter_for

_TENSOR: Any = torch.Tensor
_DESCRIBING = {_TENSOR.shape.__get__, _TENSOR.dtype.__get__, _TENSOR.ndim.__get__, _TENSOR.dim}


class Deferred(torch.Tensor):
    """Copying it to a tensor reads straight into that one. Any other use reads and keeps it."""

    _catalog: Catalog
    _name: str
    _held: torch.Tensor | None

    @staticmethod
    def of(catalog: Catalog, name: str) -> "Deferred":
        dtype = DTYPES[catalog.describe(name)[0]]
        empty = torch.empty(stored_shape(catalog, name), dtype=dtype, device="meta")
        deferred: Deferred = _TENSOR._make_subclass(Deferred, empty)
        deferred._catalog, deferred._name, deferred._held = catalog, name, None
        return deferred

    def read(self) -> torch.Tensor:
        if self._held is None:
            self._held = self._catalog.tensors(adapter_for("cpu"), None, [self._name])[self._name]
        return self._held

    def _can_fill(self, target: Any) -> bool:
        plain = type(target) in (torch.Tensor, torch.nn.Parameter) and not target.is_meta
        return plain and target.layout == torch.strided and target.shape == self.shape

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        subject = args[-1] if args else None
        if isinstance(subject, cls) and subject._held is None and not kwargs:
            if func == _TENSOR.is_meta.__get__:
                return False
            if func in _DESCRIBING:
                with torch._C.DisableTorchFunctionSubclass():
                    return func(subject)
            if func is _TENSOR.copy_ and len(args) == 2 and subject._can_fill(args[0]):
                fill(subject._catalog, {subject._name: args[0]})
                return args[0]
        args, kwargs = tree_map_only(cls, cls.read, (args, kwargs or {}))
        return func(*args, **kwargs)
