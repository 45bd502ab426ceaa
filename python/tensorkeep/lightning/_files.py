"""Checkpoint files, at the paths and fsspec URLs that Lightning takes."""

import contextlib
import io
import os
import secrets
from collections.abc import Callable
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from tensorkeep import _native
from tensorkeep._file_objects import starts_as_safetensors
from tensorkeep._state.background import PendingSave, wait_for_saves
from tensorkeep.torch._save_load import load, save

Path = str | os.PathLike[str]


def _local(path: Path) -> str | None:
    system, inner = fsspec.core.url_to_fs(os.fspath(path))
    return str(inner) if isinstance(system, LocalFileSystem) else None


def resolved(path: Path) -> str:
    """Return a name for the file that does not depend on the working folder."""
    return _local(path) or os.fspath(path)


def shown(path: Path) -> str:
    return _native.without_secrets(os.fspath(path))


def _upload(url: str, data: bytes) -> None:
    # A transaction would take in the writes of every other thread that shares the instance.
    system, inner = fsspec.core.url_to_fs(url, skip_instance_cache=True)
    system.makedirs(inner.rpartition("/")[0], exist_ok=True)
    with system.transaction:
        system.pipe_file(inner, data)
    fsspec.core.url_to_fs(url)[0].invalidate_cache()


def write(
    checkpoint: object, path: str, *, blocking: bool, durable: bool, checksum: bool
) -> Callable[[], object]:
    """Start a save to a `resolved` path. Return a function that finishes it, or raises."""
    if _local(path) is None:
        buffer = io.BytesIO()
        save(checkpoint, buffer, checksum=checksum)
        if blocking:
            return lambda: _upload(path, buffer.getvalue())
        return PendingSave(shown(path), lambda: _upload(path, buffer.getvalue())).wait

    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    # `last.ckpt` may be a link to the best checkpoint, which a save through it would destroy.
    is_link = os.path.islink(path)
    target = os.path.join(folder, f".tensorkeep-{secrets.token_hex(8)}.tmp") if is_link else path
    pending = save(checkpoint, target, blocking=blocking, durable=durable, checksum=checksum)

    def finish() -> None:
        if pending is not None:
            pending.wait()
        if is_link:
            os.replace(target, path)

    return finish


def _peeks_safetensors(file: Any) -> bool:
    start = file.tell()
    try:
        return starts_as_safetensors(file)
    finally:
        file.seek(start)


def is_saved_state(source: Any) -> bool:
    """Say no for what cannot be looked at, so that Lightning reports it in its own words."""
    with contextlib.suppress(Exception):  # each file system has errors of its own
        if not isinstance(source, str | os.PathLike):
            return bool(source.seekable()) and _peeks_safetensors(source)
        wait_for_saves(resolved(source))
        system, inner = fsspec.core.url_to_fs(os.fspath(source))
        with system.open(inner, "rb", cache_type="none") as file:
            return starts_as_safetensors(file)
    return False


def read(source: Any, map_location: Any, *, verify: bool = False) -> Any:
    if not isinstance(source, str | os.PathLike):
        return load(source, map_location, verify=verify)
    system, inner = fsspec.core.url_to_fs(os.fspath(source))
    if not system.exists(inner):
        raise FileNotFoundError(f"Checkpoint file not found: {shown(source)}")
    if isinstance(system, LocalFileSystem):
        return load(inner, map_location, verify=verify)
    with system.open(inner, "rb") as file:
        return load(file, map_location, verify=verify)


def remove(path: str) -> None:
    system, inner = fsspec.core.url_to_fs(path)
    system.invalidate_cache()
    if system.exists(inner):
        system.rm(inner, recursive=True)
