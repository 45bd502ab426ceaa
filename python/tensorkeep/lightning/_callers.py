"""Who in Lightning called the plugin, and whether that caller can do with a file that comes later.

Lightning tells a plugin only a path, and most of its callers count on the file being there when
the call returns. So the plugin looks up the stack, and blocks for any caller that it does not know.
"""

import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

_PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric")
_MOST_FRAMES = 12
# These have the hook, and do nothing in it.
_LOGGERS_THAT_READ_NO_CHECKPOINT = ("Logger", "TensorBoardLogger")


def _is_lightnings(module: str) -> bool:
    return module.partition(".")[0] in _PACKAGES


def arguments_of(module: str, function: str) -> dict[str, Any] | None:
    """Return the variables of the nearest call of this function, in any of Lightning's packages."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_MOST_FRAMES):
        if frame is None:
            break
        name = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and _is_lightnings(name) and name.endswith(module):
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def _reads_checkpoints(logger: Any) -> bool:
    hook = logger.after_save_checkpoint
    owner = getattr(hook, "__qualname__", "").partition(".")[0]
    if _is_lightnings(getattr(hook, "__module__", "")):
        return owner not in _LOGGERS_THAT_READ_NO_CHECKPOINT and bool(
            getattr(logger, "_log_model", True)
        )
    return True


def reason_to_block(callback: Any, trainer: Any) -> str | None:
    """Say why a `ModelCheckpoint` needs its files at once, if it does."""
    kind = type(callback)
    if not _is_lightnings(kind.__module__):
        return f"{kind.__name__} is a subclass of ModelCheckpoint, and may use each file at once"
    if not (hasattr(callback, "_fs") and hasattr(callback, "_link_checkpoint")):
        return "tensorkeep does not know the ModelCheckpoint of this release of Lightning"
    for logger in trainer.loggers:
        if _reads_checkpoints(logger):
            return f"{type(logger).__name__} may read each checkpoint as soon as it is saved"
    return None


class _ForeseeingFileSystem:
    """A callback's file system, which says what will exist. Version counters then skip a name
    whose file is still being written."""

    def __init__(self, system: Any, will_exist: Callable[[str], bool | None]) -> None:
        self.system, self._will_exist = system, will_exist

    def __getattr__(self, name: str) -> Any:
        return getattr(self.system, name)

    def __reduce__(self) -> Any:
        return self.system.__reduce__()

    def exists(self, path: str, **options: Any) -> bool:
        foreseen = self._will_exist(path)
        return bool(self.system.exists(path, **options)) if foreseen is None else foreseen


def foresee_files(trainer: Any, will_exist: Callable[[str], bool | None]) -> None:
    for callback in trainer.checkpoint_callbacks:
        if hasattr(callback, "_fs") and not isinstance(callback._fs, _ForeseeingFileSystem):
            callback._fs = _ForeseeingFileSystem(callback._fs, will_exist)


class _LaterLinks:
    """Stands for a callback's `_link_checkpoint`, so that `last.ckpt` never leads to nothing."""

    def __init__(self, link: Any, later: Callable[[Callable[[], object], str], None]) -> None:
        self._link, self._later = link, later

    def __call__(self, trainer: Any, filepath: str, linkpath: str) -> None:
        # The ranks meet on this thread, and not on the one that makes the link.
        alone = SimpleNamespace(is_global_zero=True, strategy=SimpleNamespace(barrier=lambda: None))
        self._later(lambda: self._link(alone, filepath, linkpath), linkpath)
        trainer.strategy.barrier()


def link_later(callback: Any, later: Callable[[Callable[[], object], str], None]) -> None:
    callback._link_checkpoint = _LaterLinks(type(callback)._link_checkpoint, later)


def restore_callbacks(trainer: Any) -> None:
    for callback in trainer.checkpoint_callbacks:
        if isinstance(getattr(callback, "_fs", None), _ForeseeingFileSystem):
            callback._fs = callback._fs.system
        if isinstance(vars(callback).get("_link_checkpoint"), _LaterLinks):
            del callback._link_checkpoint
