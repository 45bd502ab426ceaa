"""Tensors that are not read yet, and the edits that give more of them."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from tensorkeep import _dtypes
from tensorkeep._errors import SafetensorError
from tensorkeep._frameworks import adapter_for, view_of_any
from tensorkeep._native import Catalog, Tensor
from tensorkeep._safe_open import apply_advanced_index

#: Values, each with its weight.
_Terms: TypeAlias = list[tuple[Tensor, float]]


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
        "_terms",
        "dtype",
        "name",
        "nbytes",
        "shape",
    )

    def __init__(self, catalog: Catalog, name: str, framework: str, device: object) -> None:
        self._catalog, self._framework, self._device = catalog, framework, device
        self._index = catalog.index_of(name)
        self._terms: _Terms | None = None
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

    @property
    def slice(self) -> _Slicer:
        """`tensor.slice[...]` is what `tensor[...]` would read, as a lazy tensor."""
        return _Slicer(self)

    def cast(self, dtype: object) -> LazyTensor:
        """Convert among the float types. A sum is rounded once, straight to this dtype."""
        code = _dtypes.cast_target(dtype)
        if code is None:
            raise TypeError("cast needs a dtype, such as 'bfloat16'")
        return self._derive(lambda values: values.cast(code), self._is_crosswise)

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
        return self._sum(self._plus(other, 1), other) if _is_tensor(other) else NotImplemented

    def __radd__(self, other: Any) -> LazyTensor:
        # `sum` starts from 0.
        if type(other) is int and other == 0:
            return self
        if not _is_tensor(other):
            return NotImplemented
        return self._sum(_as_lazy(other, self.name)._plus(self, 1))

    def __sub__(self, other: Any) -> LazyTensor:
        return self._sum(self._plus(other, -1), other) if _is_tensor(other) else NotImplemented

    def __rsub__(self, other: Any) -> LazyTensor:
        if not _is_tensor(other):
            return NotImplemented
        return self._sum(_as_lazy(other, self.name)._plus(self, -1))

    def __neg__(self) -> LazyTensor:
        return self * -1

    def __mul__(self, factor: float) -> LazyTensor:
        return self._sum(self._scaled(float(factor))) if _is_number(factor) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> LazyTensor:
        return self * (1 / float(divisor)) if _is_number(divisor) else NotImplemented

    def __repr__(self) -> str:
        return f"LazyTensor({self.name!r}, dtype={self.dtype!r}, shape={self.shape})"

    def _values(self) -> Tensor:
        return self._catalog.lazy(self._index)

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
        catalog = Catalog.of_one(
            self._catalog, self.name, values.crosswise() if is_crosswise else values
        )
        result = LazyTensor(catalog, self.name, self._framework, self._device)
        result._is_crosswise = is_crosswise
        return result

    def _sum(self, terms: _Terms, *others: object) -> LazyTensor:
        """`others` are the tensors besides this one that `terms` come from."""
        result = self._derive(lambda _: Tensor.weighted_sum(terms), _any_crosswise(self, *others))
        result._terms = terms
        return result

    def _scaled(self, factor: float) -> _Terms:
        """A sum is multiplied out, so that a long average stays one flat sum.

        A difference is not: rounding its terms first would swamp it.
        """
        terms = self._terms
        if terms and (abs(factor) == 1 or len({weight < 0 for _, weight in terms}) == 1):
            return [(values, weight * factor) for values, weight in terms]
        return [(self._values(), factor)]

    def _plus(self, other: Any, sign: int) -> _Terms:
        # A sum that is added keeps its brackets.
        is_one_term = isinstance(other, LazyTensor) and len(other._terms or ()) == 1
        terms = other._scaled(sign) if is_one_term else [(values_of(self.name, other), sign)]
        return self._scaled(1) + terms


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


def _is_tensor(value: object) -> bool:
    return hasattr(value, "shape")


def _is_number(value: object) -> bool:
    return hasattr(value, "__float__") and len(getattr(value, "shape", ())) == 0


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
        # After this, as after any `.numpy()`, torch refuses to move or free the memory.
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(view.owner).numpy()
    identity = view.address, view.dtype, tuple(view.shape), str(view.strides), view.big_endian
    return ({} if seen is None else seen).setdefault(identity, Tensor.holding(view))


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
            parts[index] = part.cast(dtype)
    values = [part._values() for part in parts]
    return first._derive(lambda _: Tensor.concatenate(values, position), _any_crosswise(*parts))


def weighted_sum(tensors: Iterable[Any], weights: Iterable[float] | None = None) -> LazyTensor:
    """Sum floats of one shape, each times its weight, and read nothing. By default it is the mean.

    The sum is in F32, or F64 if a tensor is, and is rounded once, to the first one's dtype.
    """
    given = list(tensors)
    first = _first_lazy(given, "sum")
    factors = [1 / len(given)] * len(given) if weights is None else list(map(float, weights))
    if len(factors) != len(given):
        raise ValueError(f"{len(given)} tensors need as many weights, and there are {len(factors)}")
    values = [values_of(first.name, each) for each in given]
    return first._sum(list(zip(values, factors, strict=True)), *given)
