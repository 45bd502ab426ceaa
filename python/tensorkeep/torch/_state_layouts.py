"""The strides and the ties of a state's tensors, which the safetensors format does not hold."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch

from tensorkeep._state.format import Leaf, MalformedError, Node, require, sizes_of
from tensorkeep.torch._sharing import (
    end_address,
    is_dense,
    storage_ptr,
    storage_size,
    view_identity,
)
from tensorkeep.torch._tensors import CODES, DTYPES, INTEGERS

_SMALL_BYTES = 1 << 20


def _own_node(leaf: Leaf) -> Node:
    tensor = leaf.value
    # Not `is_contiguous`: the strides of dimensions of size 1 tell torch the memory format.
    row_major = tuple(math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.ndim))
    if tensor.stride() == row_major or not tensor.numel() or not is_dense(tensor):
        return {"tensor": leaf.name}
    return {"tensor": leaf.name, "strides": list(tensor.stride())}


def _view_into(base: torch.Tensor, tensor: torch.Tensor) -> Node | None:
    """`base` is dense, and starts no later than `tensor`."""
    offset, remainder = divmod(tensor.data_ptr() - base.data_ptr(), tensor.element_size())
    if remainder or end_address(tensor) > end_address(base):
        return None
    shape, strides = list(tensor.shape), list(tensor.stride())
    return {"dtype": CODES[tensor.dtype], "shape": shape, "strides": strides, "offset": offset}


def _outermost_first(leaf: Leaf) -> tuple[int, int, bool, bool]:
    tensor = leaf.value
    return tensor.data_ptr(), -end_address(tensor), not is_dense(tensor), not tensor.is_contiguous()


def _nodes_of_one_storage(leaves: list[Leaf]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    by_identity: dict[object, Node] = {}
    base: Leaf | None = None
    for leaf in sorted(leaves, key=_outermost_first):
        tensor, identity = leaf.value, view_identity(leaf.value)
        if identity not in by_identity:
            is_plain = not tensor.is_conj() and not tensor.is_neg()
            if base and is_plain and (view := _view_into(base.value, tensor)):
                by_identity[identity] = {**nodes[base.name], "view": view}
            else:
                by_identity[identity] = _own_node(leaf)
                reaches_further = not base or end_address(tensor) > end_address(base.value)
                if is_plain and reaches_further and is_dense(tensor):
                    base = leaf
        nodes[leaf.name] = by_identity[identity]
    return nodes


def _span_of(group: list[Leaf], stored: list[Leaf]) -> torch.Tensor | None:
    """Return the stretch that a storage's tensors lie in, if their own values would be far more,
    as those of sliding windows are."""
    first: torch.Tensor = min((leaf.value for leaf in group), key=torch.Tensor.data_ptr)
    size = max(end_address(leaf.value) for leaf in group) - first.data_ptr()
    if sum(leaf.value.nbytes for leaf in stored) <= max(2 * size, size + _SMALL_BYTES):
        return None
    for tensor in (leaf.value for leaf in group):
        if tensor.dtype != first.dtype or tensor.is_conj() or tensor.is_neg():
            return None
    if first.data_ptr() + size > storage_ptr(first) + storage_size(first):
        return None  # it was freed, which the caller reports
    return first.detach().as_strided((size // first.element_size(),), (1,))


def describe_layouts(leaves: Sequence[Leaf], new_name: Callable[[str], str] | None) -> list[Leaf]:
    """Say in each leaf's node where its values are, and return the leaves that must be stored.

    With `new_name`, a stretch of a storage may be stored in the place of its tensors.
    """
    by_storage: dict[object, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        # Some devices give every tensor the address 0.
        address = leaf.value.numel() and storage_ptr(leaf.value)
        by_storage[(leaf.value.device, address) if address else leaf.name].append(leaf)
    spans = []
    for group in by_storage.values():
        nodes = _nodes_of_one_storage(group) if len(group) > 1 else {}
        if new_name and (nodes or not group[0].value.is_contiguous()):
            stored = [
                each for each in group if not nodes or nodes[each.name]["tensor"] == each.name
            ]
            if (span := _span_of(group, stored)) is not None:
                spans.append(Leaf(span, new_name(f"{group[0].name}#storage"), group[0].path))
                nodes = {
                    leaf.name: {"tensor": spans[-1].name, "view": _view_into(span, leaf.value)}
                    for leaf in group
                }
        for leaf in group:
            leaf.node.update(nodes.get(leaf.name) or _own_node(leaf))
    return [*(leaf for leaf in leaves if leaf.node["tensor"] == leaf.name), *spans]


def _with_strides(tensor: torch.Tensor, strides: list[int]) -> torch.Tensor:
    require(len(strides) == tensor.ndim and tensor.numel(), "its strides do not fit its shape")
    layout = torch.empty_strided(tensor.shape, strides, device="meta")
    require(is_dense(layout), "its strides leave gaps or overlap")
    if layout.is_contiguous():
        return tensor.as_strided(tensor.shape, strides)
    integers = tensor.view(INTEGERS[tensor.element_size()])
    result = torch.empty_strided(tensor.shape, strides, dtype=integers.dtype, device=tensor.device)
    return result.copy_(integers).view(tensor.dtype)


def _view_of(base: torch.Tensor, view: Node) -> torch.Tensor:
    require(view.keys() == {"dtype", "shape", "strides", "offset"}, "a view has wrong fields")
    require(type(view["dtype"]) is str and view["dtype"] in DTYPES, "a view has an unknown dtype")
    dtype = DTYPES[view["dtype"]]
    shape, strides = sizes_of(view["shape"], "a shape"), sizes_of(view["strides"], "strides")
    offset = view["offset"]
    require(type(offset) is int and offset >= 0, "a view has a wrong offset")
    require(len(shape) == len(strides) and all(shape), "a view has a wrong shape")
    last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    require((last + 1) * dtype.itemsize <= base.nbytes, "a view reaches past its end")
    result = torch.empty(0, dtype=dtype, device=base.device)
    return result.set_(base.untyped_storage(), offset, shape, strides)


class Layouts:
    """Gives the tensors of a file the strides and ties that the nodes describe."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        self._tensors = tensors
        self._strides: dict[str, object] = {}

    def tensor_of(self, node: Node) -> torch.Tensor:
        """Return a new object, which shares memory with those of the same name."""
        name, strides = node["tensor"], node.get("strides")
        try:
            if name not in self._strides:
                self._strides[name] = strides
                if strides is not None:
                    checked = sizes_of(strides, "strides")
                    self._tensors[name] = _with_strides(self._tensors[name], checked)
            require(strides == self._strides[name], "two nodes give it different strides")
            base = self._tensors[name]
            return _view_of(base, node["view"]) if "view" in node else base.detach()
        except (MalformedError, RuntimeError) as error:
            # torch refuses sizes whose product overflows.
            if not isinstance(error, MalformedError) and "overflow" not in str(error):
                raise
            raise MalformedError(f"tensor {name!r}: {error}") from None
