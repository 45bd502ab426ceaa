"""Lightning's FSDP strategies resume through an unpickler of their own, and not `torch.load`."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorkeep._hooks.after_import import AfterImport

# The first two define `_lazy_load`, and the others may have copied the name already.
_MODULES = (
    "lightning.fabric.utilities.load",
    "lightning_fabric.utilities.load",
    "lightning.fabric.strategies.fsdp",
    "lightning_fabric.strategies.fsdp",
    "lightning.pytorch.strategies.fsdp",
    "pytorch_lightning.strategies.fsdp",
)


def is_torch_redirected() -> bool:
    return bool(getattr(sys.modules.get("tensorkeep.torch._redirect"), "is_applied", False))


def _lazy_load(original: Callable[[Any], Any], filename: Any) -> Any:
    """Mapped tensors are as lazy as Lightning's. Without the redirect, pickles are left to it."""
    if not os.path.isfile(filename):
        return original(filename)
    if is_torch_redirected():
        return sys.modules["torch"].load(filename, "cpu", weights_only=False, mmap=True)
    # Every child process imports this module as it starts, so it imports little itself.
    from tensorkeep._file_objects import starts_as_safetensors  # noqa: PLC0415

    with open(filename, "rb") as file:
        if not starts_as_safetensors(file):
            return original(filename)
    from tensorkeep.torch._save_load import load  # noqa: PLC0415

    return load(filename, "cpu", mmap=True)


def _replace(module: str) -> None:
    names = vars(sys.modules[module])
    original = names.get("_lazy_load")
    if original is not None and getattr(original, "func", None) is not _lazy_load:
        names["_lazy_load"] = partial(_lazy_load, original)


def enable() -> None:
    AfterImport(_MODULES, _replace).start()
