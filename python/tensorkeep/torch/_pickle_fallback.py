"""Letting torch write a pickle, without the risk that it has for the old file."""

import contextlib
import os
import shutil
from collections.abc import Callable
from typing import Any

from tensorkeep import _native, _system
from tensorkeep._errors import SafetensorError
from tensorkeep._options import is_path
from tensorkeep._state.background import wait_for_saves


def save_pickle(write: Callable[[Any], None], target: Any, durable: bool) -> None:
    """torch empties the file first, and only then finds that it cannot pickle a lambda either."""
    if not is_path(target):
        write(target)
        return
    if _native.is_url(text := _native.location_text(target)):
        raise SafetensorError(
            f"{_native.without_secrets(text)}: torch cannot write a pickle to a URL. Save to a "
            "local path, or leave out the value that needs a pickle"
        )
    path = os.path.realpath(text)
    if os.path.exists(path) and not (os.path.isfile(path) and os.path.getsize(path)):
        write(target)
        return
    wait_for_saves(path)
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, f".tensorkeep-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            write(file)
            if durable:
                file.flush()
                _system.flush_file(file.fileno())
        with contextlib.suppress(OSError):  # there is no old file, or the mount has no modes
            shutil.copymode(path, temporary)
        _native.replace_file(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
    if durable:
        _system.flush_folder(folder)
