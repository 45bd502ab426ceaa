"""torch's part in storing and restoring a state."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tensorkeep._memory import View
from tensorkeep._state.format import Builder, Leaf, Node, Recipe, require
from tensorkeep._state.names import name_of
from tensorkeep._state.recipes import refusal
from tensorkeep.torch import _state_values
from tensorkeep.torch._state_layouts import Layouts, describe_layouts
from tensorkeep.torch._state_placement import Placement
from tensorkeep.torch._tensors import CODES, check_savable, view_of

_TENSORS = (torch.Tensor, torch.nn.Parameter)
_STORAGES = (torch.UntypedStorage, torch.TypedStorage)
_HAVE_STATE_DICTS = (torch.nn.Module, torch.optim.Optimizer)
_BLOCKS = ("_rebuild_tensor_v2", "_rebuild_tensor_v3")


def _has_plain_values(tensor: torch.Tensor) -> bool:
    """Return whether safetensors can hold it, and it lies in memory that can be asked for."""
    is_strided = tensor.layout is torch.strided and not tensor.is_nested
    has_memory = tensor.is_cpu or tensor.is_cuda or tensor.is_mps or tensor.is_xpu
    return is_strided and has_memory and tensor.dtype in CODES


def _store_storages(leaves: Sequence[Leaf]) -> dict[str, View]:
    views: dict[str, View] = {}
    names: dict[object, str] = {}
    for leaf in leaves:
        is_typed = isinstance(leaf.value, torch.TypedStorage)
        storage = leaf.value._untyped_storage if is_typed else leaf.value
        leaf.node["storage"] = str(leaf.value.dtype if is_typed else torch.uint8).partition(".")[2]
        leaf.node["tensor"] = names.setdefault(storage._cdata, leaf.name)
        leaf.value = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        check_savable(leaf.path, leaf.value)
        if leaf.node["tensor"] == leaf.name:
            views[leaf.name] = view_of(leaf.path, leaf.value)
    return views


def _as_storage(tensor: torch.Tensor, dtype_name: str) -> object:
    dtype = _state_values.CONSTANTS.get(f"torch.{dtype_name}")
    require(type(dtype) is torch.dtype, "a storage has an unknown dtype")
    storage = tensor.untyped_storage()
    require(tensor.ndim == 1 and tensor.nbytes == storage.nbytes(), "a storage is not bytes")
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)  # type: ignore[no-untyped-call]


class Torch:
    """With `keeps_all`, it stores all that `torch.save` does of a tensor: its device, attributes
    and class, and kinds that `save_state` refuses."""

    size_type: type[tuple[int, ...]] = torch.Size

    def __init__(self, placement: Placement | None = None, *, keeps_all: bool = False) -> None:
        self._placement = placement or Placement("cpu")
        self._keeps_all = keeps_all
        self.has_tensor_keys = keeps_all

    def is_tensor(self, value: Any) -> bool:
        if type(value) not in _TENSORS:
            return isinstance(value, _STORAGES)
        return not self._keeps_all or (not value.__dict__ and _has_plain_values(value))

    def recipe_for(self, value: object, place: Callable[[], str]) -> Recipe | None:
        if isinstance(value, _HAVE_STATE_DICTS):
            advice = "Save its `.state_dict()`"
            if place().startswith("state['hyper_parameters']"):
                advice = "Name it in `ignore=[...]` of Lightning's `save_hyperparameters`"
            raise refusal(value, place(), advice)
        if not isinstance(value, torch.Tensor):
            return None
        if not self._keeps_all:
            check_savable(place(), value)
            raise refusal(value, place(), "Save its `.as_subclass(torch.Tensor)`")
        if torch.nn.parameter.is_lazy(value) or not _has_plain_values(value):
            return None
        # Its own recipe would store all of its storage, as bytes, or under another name.
        make, args, *_ = value.__reduce_ex__(2)  # type: ignore[no-untyped-call]
        if make.__name__.startswith("_rebuild_parameter") and type(args[0]) is torch.Tensor:
            plain = torch.nn.Parameter(args[0], args[1])
            return Recipe(
                name_of(torch.nn.Parameter), data=plain, state=args[3] if args[3:] else None
            )
        if make.__name__ != "_rebuild_from_type_v2" or args[0].__name__ not in _BLOCKS:
            return None
        make, kind, args, state = args
        return Recipe(name_of(kind), data=make(*args), state=state or None)

    def constants(self) -> Mapping[str, object]:
        return _state_values.CONSTANTS

    def builders(self) -> Mapping[str, Builder]:
        return self._builders

    @functools.cached_property
    def _builders(self) -> Mapping[str, Builder]:
        return _state_values.builders_for(self._placement)

    def registered(self) -> Mapping[str, object]:
        return _state_values.registered()

    def set_state(self, tensor: Any, state: object) -> None:
        _state_values.with_attributes(tensor, state)

    def as_class(self, tensor: Any, kind: object) -> Any:
        return _state_values.as_class(tensor, kind)

    def store(self, leaves: Sequence[Leaf], new_name: Callable[[str], str]) -> dict[str, View]:
        tensors = [leaf for leaf in leaves if type(leaf.value) in _TENSORS]
        views = _store_storages([leaf for leaf in leaves if type(leaf.value) not in _TENSORS])
        for leaf in tensors:
            check_savable(leaf.path, leaf.value)
        views.update(
            {
                leaf.name: view_of(leaf.path, leaf.value)
                for leaf in describe_layouts(tensors, new_name if self._keeps_all else None)
            }
        )
        for leaf in leaves:
            if type(leaf.value) is torch.nn.Parameter:
                leaf.node["parameter"] = True
            if leaf.value.requires_grad:
                leaf.node["requires_grad"] = True
            if self._keeps_all and not leaf.value.is_cpu:
                leaf.node["device"] = str(leaf.value.device)
        return views

    def restorer(self, tensors: dict[str, Any]) -> Callable[[Node], object]:
        layouts = Layouts(tensors)

        def restore(node: Node) -> object:
            tensor = layouts.tensor_of(node)
            if "storage" in node:
                return _as_storage(tensor, node["storage"])
            requires_grad = node.get("requires_grad", False)
            if requires_grad:
                can_have_grad = tensor.is_floating_point() or tensor.is_complex()
                require(can_have_grad, "an integer tensor requires a gradient")
            if node.get("parameter"):
                return torch.nn.Parameter(tensor, requires_grad)
            return tensor.requires_grad_() if requires_grad else tensor

        return restore
