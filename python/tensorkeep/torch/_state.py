"""What `torch.save` is used for, without pickle."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import torch

from tensorkeep._memory import View
from tensorkeep._state import files
from tensorkeep._state.background import PendingSave
from tensorkeep._state.format import Leaf, Node, require
from tensorkeep._typing import Path, Target
from tensorkeep.torch._state_layouts import Layouts, describe_layouts
from tensorkeep.torch._tensors import adapter_for, check_savable, view_of


class _Torch:
    size_type: type[tuple[int, ...]] = torch.Size

    def is_tensor(self, value: object) -> bool:
        return type(value) in (torch.Tensor, torch.nn.Parameter)

    def store(self, leaves: Sequence[Leaf]) -> dict[str, View]:
        for leaf in leaves:
            check_savable(leaf.path, leaf.value)
        stored = describe_layouts(leaves)
        for leaf in leaves:
            if type(leaf.value) is torch.nn.Parameter:
                leaf.node["parameter"] = True
            if leaf.value.requires_grad:
                leaf.node["requires_grad"] = True
        return {leaf.name: view_of(leaf.path, leaf.value) for leaf in stored}

    def restorer(self, tensors: dict[str, Any]) -> Callable[[Node], torch.Tensor]:
        layouts = Layouts(tensors)

        def restore(node: Node) -> torch.Tensor:
            tensor = layouts.tensor_of(node)
            requires_grad = node.get("requires_grad", False)
            can_have_grad = tensor.is_floating_point() or tensor.is_complex()
            require(can_have_grad or not requires_grad, "an integer tensor requires a gradient")
            if node.get("parameter"):
                return torch.nn.Parameter(tensor, requires_grad)
            return tensor.requires_grad_(requires_grad)

        return restore


@overload
def save_state(
    obj: object,
    path: Target,
    *,
    blocking: Literal[True] = True,
    durable: bool = True,
    checksum: bool = False,
) -> None: ...
@overload
def save_state(
    obj: object,
    path: Path,
    *,
    blocking: Literal[False],
    durable: bool = True,
    checksum: bool = False,
) -> PendingSave: ...
@overload
def save_state(
    obj: object, path: Path, *, blocking: bool, durable: bool = True, checksum: bool = False
) -> PendingSave | None: ...
def save_state(
    obj: object,
    path: Target,
    *,
    blocking: bool = True,
    durable: bool = True,
    checksum: bool = False,
) -> PendingSave | None:
    """Write nested dicts, lists, tuples, scalars and tensors as one safetensors file, atomically.

    With `blocking=False` the tensors are copied, and the returned handle follows the write.
    `durable=False` skips the flush to the device.
    """
    return files.save(obj, path, _Torch(), blocking=blocking, durable=durable, checksum=checksum)


def load_state(path: Target, *, verify: bool = False) -> Any:
    """Return what `save_state` was given. Tensors are on the CPU, in memory of their own."""
    return files.load(path, _Torch(), adapter_for("cpu"), verify)
