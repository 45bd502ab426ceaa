"""The table of frameworks. Each is imported when it is first named."""

from __future__ import annotations

import sys

from tensorkeep._errors import SafetensorError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tensorkeep._memory import View
    from tensorkeep._native import Adapter

# Each module has `_adapter_for(device)` and `_view_of(name, tensor)`.
_MODULES = {
    "pt": "tensorkeep.torch",
    "torch": "tensorkeep.torch",
    "pytorch": "tensorkeep.torch",
    "np": "tensorkeep.numpy",
    "numpy": "tensorkeep.numpy",
}
# By the package that defines a tensor's class.
_MODULES_BY_PACKAGE = {
    "torch": "tensorkeep.torch",
    "numpy": "tensorkeep.numpy",
    "tensorkeep": "tensorkeep._raw",
}
_ACCELERATORS = ("cuda", "musa", "mps", "npu", "xpu", "xla", "mlu", "hpu")


def adapter_for(framework: str, device: object) -> Adapter:
    if not isinstance(framework, str):
        raise TypeError(f"framework must be a name such as 'pt', not {framework!r}")
    if framework not in _MODULES:
        raise SafetensorError(f"framework {framework} is invalid; use one of {', '.join(_MODULES)}")
    name = _MODULES[framework]
    __import__(name)
    adapter: Adapter = sys.modules[name]._adapter_for(parse_device(device))
    return adapter


def view_of_any(name: str, tensor: object) -> View:
    """Describe a tensor of any framework."""
    for kind in type(tensor).__mro__:
        if module := _MODULES_BY_PACKAGE.get(kind.__module__.partition(".")[0]):
            __import__(module)
            view: View = sys.modules[module]._view_of(name, tensor)
            return view
    raise ValueError(f"Key `{name}` is invalid, expected a tensor but received {type(tensor)}")


def parse_device(device: object) -> str | int:
    """Return "cpu", an accelerator such as "cuda:1", or an accelerator's bare index."""
    if device is None:
        return "cpu"
    if isinstance(device, int) and device >= 0:
        return device
    kind, colon, index = str(device).partition(":")
    if index.isdecimal() or not colon:
        if kind == "cpu":
            return kind
        if kind in _ACCELERATORS:
            return f"{kind}:{index or 0}"
    raise SafetensorError(f"device {device} is invalid; use 'cpu', or a name such as 'cuda:0'")


def require_cpu(device: str | int, framework: str) -> None:
    if device != "cpu":
        raise SafetensorError(f"Device {device} is not supported for framework {framework}")
