"""Tensors that are not read yet, and the edits that give more of them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tensorkeep import _dtypes
from tensorkeep._errors import SafetensorError
from tensorkeep._frameworks import adapter_for, view_of_any
from tensorkeep._native import Catalog, Losses, Tensor
from tensorkeep._options import check_ordered, weights_from
from tensorkeep._safe_open import apply_advanced_index
from tensorkeep._sums import Sum

# Each level of a read takes stack, and a cast or a sum takes a buffer too.
_DEEPEST_NESTING = 256
# The operators of other libraries, such as NumPy, read a lazy tensor and give an array. Programs
# rely on that, so only tensors of these, which refuse a lazy one, make a lazy sum.
_OPERAND_PACKAGES = ("torch", "jax", "jaxlib", "mlx")


class PackedPart(NamedTuple):
    """The codes or scales of a quantized weight, which mean nothing by themselves."""

    name: str
    #: The names of all the parts that it needs.
    parts: tuple[str, ...]


class LazyTensor:
    """A tensor that is not read yet. Index it as a NumPy array to read a part.

    `slice`, `cast`, `transpose`, `permute`, `reshape` and the operators read nothing, and give
    another lazy tensor.
    """

    __module__ = "tensorkeep"
    __slots__ = (
        "_catalog",
        "_device",
        "_framework",
        "_index",
        "_is_crosswise",
        "_losses",
        "_packed",
        "_terms",
        "dtype",
        "name",
        "nbytes",
        "shape",
    )

    def __init__(self, catalog: Catalog, name: str, framework: str, device: object) -> None:
        self._catalog, self._framework, self._device = catalog, framework, device
        self._index = catalog.index_of(name)
        #: Set if it is a sum.
        self._terms: Sum | None = None
        #: Of the casts and sums within it. None if the catalog has them.
        self._losses: list[Losses] | None = None
        #: The parts of quantized weights that it is, or is a view of.
        self._packed: tuple[PackedPart, ...] = ()
        #: Whether its rows cross those of a tensor that it is made of.
        self._is_crosswise = False
        dtype, shape, nbytes = catalog.describe(name)
        self.name = name
        #: The format's name for it, such as "BF16".
        self.dtype = dtype
        self.shape = tuple(shape)
        self.nbytes = nbytes

    def load(self, framework: str | None = None, device: object = None) -> Any:
        """Read the whole tensor, by default as `open` was asked to."""
        if device is None and framework in (None, self._framework):
            device = self._device
        adapter = adapter_for(framework or self._framework, device, current=True)
        return self._catalog.tensor(self._index, adapter)

    def numpy(self) -> Any:
        return self.load("np", "cpu")

    def torch(self) -> Any:
        return self.load("pt")

    def __getitem__(self, key: object) -> Any:
        adapter = adapter_for(self._framework, self._device, current=True)
        if self._is_crosswise and self._catalog.slice_shape(self._index, key, adapter) is not None:
            return self.slice[key].load()
        part = self._catalog.slice(self._index, key, adapter)
        return apply_advanced_index(self.load(), self.shape, key) if part is None else part

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        numpy = sys.modules["numpy"]
        # It takes whatever has a `transpose` for an array.
        if function is numpy.moveaxis:
            return function(
                *(self.numpy() if each is self else each for each in args),
                **{key: self.numpy() if each is self else each for key, each in kwargs.items()},
            )
        others = tuple(each for each in types if not issubclass(each, LazyTensor))
        return numpy.empty(0).__array_function__(function, others, args, kwargs)

    @property
    def slice(self) -> _Slicer:
        """`tensor.slice[...]` is what `tensor[...]` would read, as a lazy tensor."""
        return _Slicer(self)

    def cast(self, dtype: object) -> LazyTensor:
        """Convert among the float types. A sum is rounded once, straight to this dtype."""
        code = _dtypes.cast_target(dtype)
        if code is None:
            raise TypeError("cast needs a dtype, such as 'bfloat16'")
        if self._packed and code == self.dtype:
            return self
        self._check_not_packed("cast")
        own = Losses()
        result = self._derive(lambda values: values.cast(code, own), self._is_crosswise)
        result._losses = [*self._all_losses(), own]
        return result

    def permute(self, *order: int | Iterable[int]) -> LazyTensor:
        """Make dimension `d` of the result dimension `order[d]` of this tensor."""
        axes = [self._axis(each) for each in _integers(order)]
        if sorted(axes) != list(range(len(self.shape))):
            raise ValueError(
                f"tensor {self.name!r} has {len(self.shape)} dimensions, and the order {axes} "
                "does not name each once"
            )
        crosses = self._is_crosswise or (bool(axes) and axes[-1] != max(axes))
        return self._derive(lambda values: values.permute(axes), crosses)

    def transpose(self, first: int = -2, second: int = -1) -> LazyTensor:
        """Swap two dimensions, by default the last two."""
        order = list(range(len(self.shape)))
        first, second = self._axis(first), self._axis(second)
        order[first], order[second] = second, first
        return self.permute(order)

    @property
    def T(self) -> LazyTensor:  # noqa: N802
        """The tensor with its dimensions reversed."""
        return self.permute(reversed(range(len(self.shape))))

    def reshape(self, *shape: int | Iterable[int]) -> LazyTensor:
        """Give the elements another shape. One size may be -1, for whatever is left."""
        sizes, count = _integers(shape), math.prod(self.shape)
        known = -math.prod(sizes)
        whole = [count // known if each == -1 and known > 0 else each for each in sizes]
        if sizes.count(-1) > 1 or math.prod(whole) != count or min(whole, default=0) < 0:
            raise ValueError(
                f"tensor {self.name!r} of shape {self.shape} cannot be reshaped to {tuple(sizes)}"
            )
        return self._derive(lambda values: values.reshape(whole), False)

    def __add__(self, other: Any) -> LazyTensor:
        return self._mix([self, other], [1, 1]) if _is_operand(other) else NotImplemented

    def __radd__(self, other: Any) -> LazyTensor:
        # `sum` starts from 0.
        if type(other) is int and other == 0:
            return self
        return self._mix([other, self], [1, 1]) if _is_operand(other) else NotImplemented

    def __sub__(self, other: Any) -> LazyTensor:
        return self._mix([self, other], [1, -1]) if _is_operand(other) else NotImplemented

    def __rsub__(self, other: Any) -> LazyTensor:
        return self._mix([other, self], [1, -1]) if _is_operand(other) else NotImplemented

    def __neg__(self) -> LazyTensor:
        return self * -1

    def __mul__(self, factor: float) -> LazyTensor:
        if not _is_number(factor):
            return NotImplemented
        return self._sum(self._as_sum().times(float(factor)), self._is_crosswise)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> LazyTensor:
        return self * (1 / float(divisor)) if _is_number(divisor) else NotImplemented

    def __repr__(self) -> str:
        return f"LazyTensor({self.name!r}, dtype={self.dtype!r}, shape={self.shape})"

    def _values(self) -> Tensor:
        return self._catalog.lazy(self._index)

    def _all_losses(self) -> list[Losses]:
        return self._catalog.losses(self._index) if self._losses is None else self._losses

    def _check_not_packed(self, verb: str) -> None:
        if self._packed:
            raise SafetensorError(
                f"tensor {self._packed[0].name!r} holds the codes or scales of a quantized weight "
                f"and not its values, so it cannot be {verb}. Dequantize its model first"
            )

    def _axis(self, axis: int) -> int:
        if not -len(self.shape) <= operator.index(axis) < len(self.shape):
            raise ValueError(f"tensor {self.name!r} of shape {self.shape} has no dimension {axis}")
        return operator.index(axis) % len(self.shape)

    def _derive(self, change: Callable[[Tensor], Tensor], is_crosswise: bool) -> LazyTensor:
        """The result has this tensor's name, framework and device."""
        try:
            values = change(self._values())
        except SafetensorError as error:
            error.args = (f"tensor {self.name!r}: {error.args[0]}",)
            raise
        values = values.crosswise() if is_crosswise else values
        if values.nesting() > _DEEPEST_NESTING:
            raise SafetensorError(
                f"tensor {self.name!r}: its lazy edits would be nested more than "
                f"{_DEEPEST_NESTING} deep. Join many tensors with one call of `concatenate` or "
                "`weighted_sum`, or load or save the result so far and go on from that"
            )
        catalog = Catalog.of_one(self._catalog, self.name, values)
        result = LazyTensor(catalog, self.name, self._framework, self._device)
        result._is_crosswise, result._packed = is_crosswise, self._packed
        result._losses = self._all_losses()
        return result

    def _as_sum(self) -> Sum:
        self._check_not_packed("summed or scaled")
        return self._terms or Sum.of_one(self._values(), self._all_losses())

    def _sum(self, terms: Sum, is_crosswise: bool) -> LazyTensor:
        own = Losses()
        result = self._derive(lambda _: terms.tensor(own), is_crosswise)
        result._terms, result._losses = terms, _distinct([*terms.losses(), own])
        return result

    def _mix(self, tensors: list[Any], weights: list[float]) -> LazyTensor:
        sums = [_as_lazy(each, self.name)._as_sum() for each in tensors]
        return self._sum(Sum.of(zip(sums, weights, strict=True)), _any_crosswise(*tensors))


class _Slicer:
    __slots__ = ("_tensor",)

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor = tensor

    def __getitem__(self, key: object) -> LazyTensor:
        return self._tensor._derive(lambda values: values.slice(key), self._tensor._is_crosswise)


def _integers(given: tuple[Any, ...]) -> list[int]:
    """Take `f(2, 3)` and `f((2, 3))` alike."""
    is_nested = len(given) == 1 and isinstance(given[0], Iterable)
    return [operator.index(each) for each in (given[0] if is_nested else given)]


def _any_crosswise(*tensors: object) -> bool:
    return any(isinstance(each, LazyTensor) and each._is_crosswise for each in tensors)


def _distinct(losses: Iterable[Losses]) -> list[Losses]:
    return list({each.identity(): each for each in losses}.values())


def _is_operand(value: object) -> bool:
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return isinstance(value, LazyTensor) or (
        hasattr(value, "shape") and any(each in _OPERAND_PACKAGES for each in packages)
    )


def _is_number(value: Any) -> bool:
    if hasattr(value, "shape") and not (_is_operand(value) and len(value.shape) == 0):
        return False
    return hasattr(value, "__float__")


def values_of(name: str, tensor: Any, seen: dict[object, Tensor] | None = None) -> Tensor:
    """Return the values of a lazy tensor, or of any framework's, whose memory they keep alive.

    Calls with one `seen` give one result for the same view of the same memory.
    """
    if isinstance(tensor, LazyTensor):
        return tensor._values()
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(tensor, torch.Tensor)
    view = view_of_any(name, tensor.cpu() if is_torch and not tensor.is_meta else tensor)
    if torch is not None and is_torch:
        # After this, as after any `.numpy()`, torch refuses to resize the storage. It may still
        # move it, as `share_memory_` does.
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(view.owner).numpy()
    identity = view.address, view.dtype, tuple(view.shape), str(view.strides), view.big_endian
    return ({} if seen is None else seen).setdefault(identity, Tensor.holding(view, is_torch))


def _first_lazy(tensors: list[Any], verb: str) -> LazyTensor:
    """Return the tensor whose name, framework and device a result has."""
    if not tensors:
        raise ValueError(f"there are no tensors to {verb}")
    for each in tensors:
        if isinstance(each, LazyTensor):
            return each
    return _as_lazy(tensors[0])


def _as_lazy(tensor: Any, name: str = "tensor") -> LazyTensor:
    if isinstance(tensor, LazyTensor):
        return tensor
    values = values_of(name, tensor)
    is_torch = isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))
    return LazyTensor(Catalog.of_one(None, name, values), name, "pt" if is_torch else "np", "cpu")


def concatenate(tensors: Iterable[Any], axis: int = 0) -> LazyTensor:
    """Join lazy tensors, and those of any framework, along an axis, and read nothing.

    The result has the first one's dtype, to which the other floats are cast.
    """
    given = list(tensors)
    first = _first_lazy(given, "concatenate")
    parts = [_as_lazy(each, first.name) for each in given]
    dtype, position = parts[0].dtype, parts[0]._axis(axis)
    for index, part in enumerate(parts):
        if part.dtype != dtype and {part.dtype, dtype} <= _dtypes.FLOATS:
            parts[0]._check_not_packed("joined to other floats")
            parts[index] = part.cast(dtype)
    values = [part._values() for part in parts]
    result = first._derive(lambda _: Tensor.concatenate(values, position), _any_crosswise(*parts))
    result._losses = _distinct(each for part in parts for each in part._all_losses())
    result._packed = tuple(dict.fromkeys(each for part in parts for each in part._packed))
    return result


def weighted_sum(tensors: Iterable[Any], weights: Iterable[float] | None = None) -> LazyTensor:
    """Sum floats of one shape, each times its weight, and read nothing. By default it is the mean.

    The sum is in F32, or F64 if a tensor is, and is rounded once, to the first one's dtype.
    """
    check_ordered(tensors, "tensors")
    given = list(tensors)
    first = _first_lazy(given, "sum")
    factors = [1 / len(given)] * len(given) if weights is None else weights_from(weights)
    if len(factors) != len(given):
        raise ValueError(f"{len(given)} tensors need as many weights, and there are {len(factors)}")
    return first._mix(given, factors)
