"""The plugin."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tensorkeep._hooks.lightning import is_torch_redirected
from tensorkeep.lightning import _callers, _files
from tensorkeep.lightning._landing import Landing

_SAVE_OPTIONS = ("background", "durable", "checksum")


def _checked(storage_options: object) -> Mapping[str, object]:
    if storage_options is None:
        return {}
    if isinstance(storage_options, Mapping) and set(storage_options) <= set(_SAVE_OPTIONS):
        return storage_options
    raise TypeError(
        "tensorkeep's CheckpointIO takes `storage_options` as a dict whose keys are among "
        f"{', '.join(_SAVE_OPTIONS)}. Give a file system's settings in fsspec's configuration"
    )


def _warn_if_torch_would_load() -> None:
    if not is_torch_redirected() and _callers.arguments_of(".model_parallel", "save_checkpoint"):
        warnings.warn(
            "ModelParallelStrategy saves through the plugin, but resumes through torch.load. "
            "To resume from this checkpoint, run under `python -m tensorkeep.run --torch`",
            stacklevel=1,
        )


class CheckpointIO:
    """A plugin for Lightning's `Trainer` and `Fabric`, whose checkpoints are saved states.

    It also loads pickled checkpoints, and runs nothing from them. With `background`, the saves of
    `ModelCheckpoint` and `Fabric.save` return once the state is copied. `durable=False` skips the
    flush to the device, `checksum` stores checksums, and `verify` checks them.
    """

    __module__ = "tensorkeep.lightning"

    def __init__(
        self,
        *,
        background: bool = False,
        durable: bool = True,
        checksum: bool = False,
        verify: bool = False,
    ) -> None:
        self.background = background
        self.durable = durable
        self.checksum = checksum
        self.verify = verify
        self._landing: Landing | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Spawned ranks get a copy, and may load what this process has just saved.
        self.wait()
        return vars(self).copy()

    def wait(self) -> None:
        """Wait until the background save is in place. If it failed, raise its error, once."""
        landing = self._landing
        if landing is None:
            return
        error = landing.wait() if landing.process == os.getpid() else None
        self._landing = None
        if error is not None:
            raise error

    def _unfinished(self) -> Landing | None:
        if self._landing is not None and self._landing.done():
            self.wait()
        return self._landing

    def _after_the_save(self, step: Callable[[], object], path: str, *, exists: bool) -> None:
        if landing := self._unfinished():
            landing.then(step, path, exists=exists)
        else:
            step()

    def _link_after_the_save(self, link: Callable[[], object], path: str) -> None:
        self._after_the_save(link, _files.resolved(path), exists=True)

    def _will_exist(self, path: str) -> bool | None:
        landing = self._unfinished()
        return landing.will_exist.get(_files.resolved(path)) if landing else None

    def _prepare_caller_for_background(self, path: _files.Path) -> bool:
        """Return whether the caller can go on before the file is there."""
        # The paths differ if a hook or a signal handler saves in the middle of such a call.
        if call := _callers.arguments_of(".fabric", "save"):
            return call.get("path") is path
        call = _callers.arguments_of(".model_checkpoint", "_save_checkpoint")
        if call is None or str(call.get("filepath")) != str(path):
            return False
        callback, trainer = call["self"], call["trainer"]
        if reason := _callers.reason_to_block(callback, trainer):
            warnings.warn(f"Checkpoints are not saved in the background: {reason}", stacklevel=1)
            return False
        _callers.foresee_files(trainer, self._will_exist)
        _callers.link_later(callback, self._link_after_the_save)
        return True

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: _files.Path, storage_options: Any = None
    ) -> None:
        """`storage_options` may set `background`, `durable` and `checksum` for this one save."""
        options = _checked(storage_options)
        _warn_if_torch_would_load()
        self.wait()  # so there is never more than one copy of the state
        if "background" in options:
            background = bool(options["background"])
        else:
            background = self.background and self._prepare_caller_for_background(path)
        path = _files.resolved(path)
        finish = _files.write(
            checkpoint,
            path,
            blocking=not background,
            durable=bool(options.get("durable", self.durable)),
            checksum=bool(options.get("checksum", self.checksum)),
        )
        if background:
            self._landing = Landing(path, finish)
        else:
            finish()

    def load_checkpoint(
        self, path: _files.Path, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> dict[str, Any]:
        """Load a saved state or a pickle, and run nothing from it, whatever `weights_only` is."""
        self.wait()
        if self.background and (call := _callers.arguments_of(".fabric", "load")):
            call["self"].barrier()  # only rank 0 knows when its save has landed
        checkpoint: dict[str, Any] = _files.read(path, map_location, verify=self.verify)
        return checkpoint

    def remove_checkpoint(self, path: _files.Path) -> None:
        """Remove a file once the background save has landed. If that fails, the file stays."""
        file = _files.resolved(path)
        self._after_the_save(lambda: _files.remove(file), file, exists=False)

    def teardown(self) -> None:
        call = _callers.arguments_of(".trainer.trainer", "_teardown") if self.background else None
        try:
            self.wait()
        finally:
            if call is not None:
                trainer = call["self"]
                _callers.restore_callbacks(trainer)
                # After `fit`, any rank may load the last checkpoint. A failure may be one rank's.
                if not trainer.interrupted:
                    trainer.strategy.barrier()
