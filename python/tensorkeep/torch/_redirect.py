"""The functions that take the places of `torch.save` and `torch.load`."""

import functools
import inspect
import io
import mmap as mmap_module
import os
import pickle
import stat
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from tensorkeep import _native, _system
from tensorkeep._errors import SafetensorError
from tensorkeep._file_objects import starts_as_safetensors
from tensorkeep._hooks.torch_settings import NO_SYNC, PICKLE_LOAD, PICKLE_SAVE, is_set
from tensorkeep._options import is_path
from tensorkeep._saving import refuse_url_taken_for_path
from tensorkeep._state import files
from tensorkeep._state.background import wait_for_saves
from tensorkeep._state.format import UnsavableError
from tensorkeep._warnings import warn_caller
from tensorkeep.torch import _save_load
from tensorkeep.torch._pickle_fallback import save_pickle
from tensorkeep.torch._state_placement import MapLocation, Placement

_torch_save: Callable[..., None] = torch.serialization.save
_torch_load: Callable[..., Any] = torch.serialization.load
_TORCH_SETTINGS = getattr(torch.serialization, "_serialization_tls", None)
_SAVE_SIGNATURE = inspect.signature(_torch_save)

# Here a tensor is a part of a pickle that the program itself is writing or already running.
_INSIDE_PICKLES = "torch.storage"
# These put what `torch.save` gives inside formats that other programs read.
_OTHER_FORMATS = {
    "torch.distributed.checkpoint.filesystem": "Use `tensorkeep.torch.dcp` to write none",
    "torch.distributed.checkpoint.default_planner": "Use `tensorkeep.torch.dcp` to write none",
    "torch.export.pt2_archive._package": "`torch.export` has no other form",
    "torch._export.serde.serialize": "`torch.export` has no other form",
}
_TEXT_ENCODINGS = ("utf-8", "utf8", "ascii")

is_applied = False


class SaveError(UnsavableError, pickle.PicklingError):
    """Programs catch pickle's error."""


class LoadError(SafetensorError, pickle.UnpicklingError, RuntimeError):
    """Programs that pass over a damaged checkpoint catch either of torch's errors."""


class EmptyError(LoadError, EOFError):
    """Only for no bytes at all: a loop over one file's checkpoints takes it for their end."""


def _caller() -> str:
    frame = sys._getframe(1).f_back  # there is none if `atexit` or a new thread calls
    return str(frame.f_globals.get("__name__")) if frame else ""


def _save_state(obj: object, f: Any, durable: bool) -> None:
    """An empty file is usually a temporary one that the program holds open, and would go on
    reading if another took its name. It has nothing to lose, so it is written in place."""
    refuse_url_taken_for_path(f)
    if not (is_path(f) and _is_empty(f)):
        _save_load.save(obj, f, durable=durable)
        return
    wait_for_saves(os.fsdecode(f))
    with open(f, "r+b", buffering=0) as file:
        if os.fstat(file.fileno()).st_size:  # another save has just landed
            _save_load.save(obj, f, durable=durable)
            return
        try:
            _save_load.save(obj, file)
            if durable:
                _system.flush_file(file.fileno())
        except BaseException:
            file.truncate(0)
            raise


@functools.wraps(_torch_save)
def save(obj: object, f: Any, *args: Any, **options: Any) -> None:
    """The other arguments only choose among pickles."""
    caller = _caller()
    if caller in _OTHER_FORMATS:
        warn_caller(
            "This format of torch's holds pickles, and is written as it is without tensorkeep. "
            + _OTHER_FORMATS[caller]
        )
    if caller == _INSIDE_PICKLES or caller in _OTHER_FORMATS:
        return _torch_save(obj, f, *args, **options)
    if args or options:
        _SAVE_SIGNATURE.bind(obj, f, *args, **options)
    durable = not is_set(NO_SYNC)
    if getattr(_TORCH_SETTINGS, "skip_data", False):
        warn_caller("torch.save ignores `skip_data`, and writes the tensors' values")
    try:
        _save_state(obj, f, durable)
    except UnsavableError as error:
        if not is_set(PICKLE_SAVE):
            raise SaveError(
                f"{error}. To let torch write a pickle in such cases, add --pickle-save, or set "
                f"{PICKLE_SAVE}=1"
            ) from error.__cause__
        warn_caller(f"{error}. As {PICKLE_SAVE} is set, torch writes a pickle", always=True)
        save_pickle(lambda file: _torch_save(obj, file, *args, **options), f, durable)
    return None


def _maps_by_default() -> bool:
    config = sys.modules.get("torch.utils.serialization.config")
    return bool(config and config.load.mmap)


def _warn_of_ignored(pickle_module: object, is_mapped: bool, options: dict[str, Any]) -> None:
    ignored = [
        name
        for name, value in options.items()
        if not (name == "encoding" and str(value).lower() in _TEXT_ENCODINGS)
    ]
    if pickle_module not in (None, pickle):
        ignored.append("pickle_module")
    if ignored:
        warn_caller(f"torch.load ignores {', '.join(ignored)}, as tensorkeep runs no unpickler")
    flags = getattr(torch.serialization, "get_default_mmap_options", None)
    if is_mapped and flags and flags() == mmap_module.MAP_SHARED:
        warn_caller("torch.load ignores MAP_SHARED: writing to a tensor will not change the file")


def _start_of(f: Any) -> int | None:
    return None if is_path(f) or not is_set(PICKLE_LOAD) else int(f.tell())


@functools.wraps(_torch_load)
def load(
    f: Any,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **options: Any,
) -> Any:
    """Nothing is run whatever `weights_only` says, so it matters only to the fallback."""
    given = {"weights_only": weights_only, "mmap": mmap}
    given = {name: value for name, value in given.items() if value is not None}
    by_torch = functools.partial(_torch_load, f, map_location, pickle_module, **given, **options)
    if _caller() == _INSIDE_PICKLES:
        return by_torch()
    placement = Placement(map_location)
    is_mapped = _maps_by_default() if mmap is None else bool(mmap)
    start = _start_of(f)
    try:
        catalog = files.open_state(f, mapped=is_mapped, verify=False)
        state, unregistered = _save_load.read(catalog, f, placement)
    except SafetensorError as error:
        if isinstance(error, OSError):
            raise
        if isinstance(error, EOFError) or _is_empty(f):
            raise EmptyError(*error.args) from None
        if not (is_set(PICKLE_LOAD) and _may_be_pickle(f, start)):
            raise LoadError(*error.args) from error.__cause__
        reason = str(error)
    else:
        # torch cannot open a URL, so there the records stay, with their warning.
        can_fall_back = is_set(PICKLE_LOAD) and not (is_path(f) and _native.is_url(f))
        if not (unregistered and can_fall_back and catalog.is_pickle()):
            _warn_of_ignored(pickle_module, is_mapped, options)
            files.warn_of_records(f, unregistered)
            return state
        del state
        reason = f"{files.name_of_source(f)} needs {unregistered[0]:.200}, which is not registered"
        reason += " (the files that are saved from now on will need `--allow` for it)"
    warn_caller(
        f"{reason}. As {PICKLE_LOAD} is set, torch loads it, and may run its code", always=True
    )
    if start is not None:
        f.seek(start)
    return by_torch()


def _is_empty(f: Any) -> bool:
    if isinstance(f, io.BytesIO):
        return not f.getvalue()
    try:
        status = os.stat(f if is_path(f) else f.fileno())
    except (OSError, AttributeError, ValueError):
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == 0


def _may_be_pickle(f: Any, start: int | None) -> bool:
    if start is not None:
        f.seek(start)
        return not starts_as_safetensors(f)
    if not os.path.isfile(f):
        return False
    with open(f, "rb") as file:
        return not starts_as_safetensors(file)


def apply() -> None:
    """Replace the two functions in every module, since `from torch import save` copies a name."""
    global is_applied  # noqa: PLW0603
    is_applied = True
    for module in list(sys.modules.values()):
        # A lazy module would load itself at `vars`.
        if not issubclass(type(module), ModuleType) or module is sys.modules[__name__]:
            continue
        names = object.__getattribute__(module, "__dict__")
        for name, value in list(names.items()):
            if value is _torch_save or value is _torch_load:
                names[name] = save if value is _torch_save else load
