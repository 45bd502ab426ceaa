"""The table of frameworks. Each is imported when it is first named."""

from __future__ import annotations

import os
import sys

from tensorkeep._errors import SafetensorError, not_a

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from tensorkeep._memory import View
    from tensorkeep._native import Adapter, Catalog
    from tensorkeep._typing import Backend

    #: Gives part of a tensor on a device, or None if the framework must make it.
    Uploader = Callable[[Catalog, int, object], Any]

TORCH_NAMES = ("pt", "torch", "pytorch")
# Each module has `_adapter_for(device)` and `_view_of(name, tensor)`.
_MODULES = {
    **dict.fromkeys(TORCH_NAMES, "tensorkeep.torch"),
    "np": "tensorkeep.numpy",
    "numpy": "tensorkeep.numpy",
    "tf": "tensorkeep.tensorflow",
    "tensorflow": "tensorkeep.tensorflow",
    "jax": "tensorkeep.flax",
    "flax": "tensorkeep.flax",
    "mlx": "tensorkeep.mlx",
    "paddle": "tensorkeep.paddle",
}
# The reference copies for these, so programs count on tensors that do not follow the file.
_READ_BY_DEFAULT = ("tensorkeep.tensorflow", "tensorkeep.flax")
# By the package that defines a tensor's class.
_MODULES_BY_PACKAGE = {
    "torch": "tensorkeep.torch",
    "numpy": "tensorkeep.numpy",
    "tensorflow": "tensorkeep.tensorflow",
    "jax": "tensorkeep.flax",
    "mlx": "tensorkeep.mlx",
    "paddle": "tensorkeep.paddle",
    "tensorkeep": "tensorkeep._raw",
}
_ACCELERATORS = ("cuda", "musa", "mps", "npu", "xpu", "xla", "mlu", "hpu")


def require(module: str, package: str) -> None:
    """Import a framework, or say what to install."""
    try:
        __import__(module)
    except ModuleNotFoundError as error:
        if error.name not in (module, module.partition(".")[0]):
            raise
        message = f"No module named {error.name!r}. Install it with `pip install {package}`"
        raise ModuleNotFoundError(message, name=error.name) from None


def backend_for(framework: str, backend: Backend) -> Backend:
    """Programs pass "mmap" as the reference's default, so the environment may replace that."""
    if backend == "pread" or (backend is None and _MODULES[framework] in _READ_BY_DEFAULT):
        return "pread"
    chosen = os.environ.get("TENSORKEEP_BACKEND")
    if not chosen:
        return backend
    if chosen not in ("mmap", "pread"):
        raise SafetensorError(f'TENSORKEEP_BACKEND must be "mmap" or "pread", not "{chosen}"')
    return "mmap" if chosen == "mmap" else "pread"


def adapter_for(framework: str, device: object, *, current: bool = False) -> Adapter:
    if not isinstance(framework, str):
        raise TypeError(f"framework must be a name such as 'pt', not {framework!r}")
    if framework not in _MODULES:
        raise SafetensorError(f"framework {framework} is invalid; use one of {', '.join(_MODULES)}")
    name = _MODULES[framework]
    __import__(name)
    adapter: Adapter = sys.modules[name]._adapter_for(parse_device(device, framework, current))
    return adapter


def uploader_for(framework: str, device: object) -> Uploader | None:
    """Return the way through pinned memory, for a framework whose module has been imported."""
    if framework not in TORCH_NAMES:
        return None
    uploader: Uploader | None = sys.modules["tensorkeep.torch"]._uploader_for(parse_device(device))
    return uploader


def materialize(
    catalog: Catalog,
    framework: str,
    device: str | int,
    cast_to: str | None = None,
    names: list[str] | None = None,
) -> dict[str, Any]:
    """Give every tensor, or those in `names`, to a framework whose module has been imported.

    Each is mapped if the catalog is and the framework can use the stored bytes. The rest are read
    in parallel, through the ring of pinned buffers where the device has one.
    """
    module = sys.modules[_MODULES[framework]]
    tensors: dict[str, Any]
    if framework in TORCH_NAMES:
        tensors = module._load_tensors(catalog, device, cast_to, names)
    else:
        tensors = catalog.tensors(module._adapter_for(device), cast_to, names)
    return tensors


def view_of_any(name: str, tensor: object) -> View:
    """Describe a tensor of any framework."""
    for kind in type(tensor).__mro__:
        if module := _MODULES_BY_PACKAGE.get(kind.__module__.partition(".")[0]):
            __import__(module)
            view: View = sys.modules[module]._view_of(name, tensor)
            return view
    raise not_a("a tensor", name, tensor)


def parse_device(device: object, framework: str = "pt", current: bool = False) -> str | int:
    """Return "cpu", an accelerator such as "cuda:1", or an accelerator's bare index.

    To the reference, "cuda" is "cuda:0". With `current` it stays "cuda" for torch, which takes
    that for its current device.
    """
    if device is None:
        return "cpu"
    if isinstance(device, int) and device >= 0:
        return device
    kind, colon, index = str(device).partition(":")
    if index.isdecimal() or not colon:
        if kind == "cpu":
            return kind
        if current and not colon and kind in _ACCELERATORS and framework in TORCH_NAMES:
            return kind
        if kind in _ACCELERATORS or (kind, framework) == ("gpu", "paddle"):
            return f"{kind}:{index or 0}"
    raise SafetensorError(f"device {device} is invalid; use 'cpu', or a name such as 'cuda:0'")


def require_cpu(device: str | int, framework: str) -> None:
    if device != "cpu":
        raise SafetensorError(f"Device {device} is not supported for framework {framework}")
