"""Joining whichever Lightning package the program imports, without importing one."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tensorkeep._hooks import lightning as fsdp_loading
from tensorkeep._hooks.after_import import AfterImport
from tensorkeep.lightning import _files
from tensorkeep.lightning._plugin import CheckpointIO


def _accept_the_plugin(module: ModuleType) -> None:
    module.CheckpointIO.register(CheckpointIO)


def _read_saved_states(module: ModuleType) -> None:
    """`load_from_checkpoint` uses no plugin. Other files than saved states are left to it."""
    original: Callable[..., Any] = module.pl_load

    @functools.wraps(original)
    def load(path_or_url: Any, map_location: Any = None, **options: Any) -> Any:
        if _files.is_saved_state(path_or_url):
            return _files.read(path_or_url, map_location)
        return original(path_or_url, map_location=map_location, **options)

    vars(module)["pl_load"] = load


_HOOKS = {
    "lightning.fabric.plugins.io.checkpoint_io": _accept_the_plugin,
    "lightning_fabric.plugins.io.checkpoint_io": _accept_the_plugin,
    "lightning.pytorch.core.saving": _read_saved_states,
    "pytorch_lightning.core.saving": _read_saved_states,
}


def enable() -> None:
    fsdp_loading.enable()
    AfterImport(_HOOKS, lambda name: _HOOKS[name](sys.modules[name])).start()
