"""State to and from a file."""

import functools
import os
from collections.abc import Callable, Collection
from typing import Any

from tensorkeep import _arrays, _native
from tensorkeep._errors import SafetensorError
from tensorkeep._saving import with_checksums
from tensorkeep._state.background import PendingSave, Turn, wait_for_saves
from tensorkeep._state.budget import Budget
from tensorkeep._state.decode import Structure
from tensorkeep._state.encode import encode
from tensorkeep._state.format import Framework, MalformedError, UnreadableError, UnsavableError
from tensorkeep._state.objects import Objects
from tensorkeep._state.record import RecordWarning
from tensorkeep._typing import Target
from tensorkeep._warnings import warn_caller

_LISTED_CLASSES = 20


def _absolute(target: Target) -> str | None:
    """Return None for a file object. Unlike `abspath`, this keeps `link/..` as it is."""
    if not isinstance(target, str | bytes | os.PathLike):
        return None
    path = _native.location_text(target)
    is_whole = not path or os.path.isabs(path) or _native.is_url(path)
    return path if is_whole else os.path.join(os.getcwd(), path)


def save(
    state: object,
    target: Target,
    framework: Framework,
    *,
    blocking: bool,
    durable: bool,
    checksum: bool,
) -> PendingSave | None:
    path = _absolute(target)
    if path is None and not (blocking and hasattr(target, "write")):
        wanted = "a path or a binary file" if blocking else "a path, with blocking=False"
        raise TypeError(f"save_state takes the state and then {wanted}, not {type(target)}")
    if isinstance(target, str | bytes | os.PathLike):
        _native.check_writable(target)  # now, and not in the background
    try:
        views, structure = encode(state, framework)
    except (SafetensorError, ValueError) as error:
        shown = _native.without_secrets(path) if path else "to the file object"
        raise UnsavableError(f"Cannot save {shown}: {error}") from None

    metadata = with_checksums(structure, checksum)
    if path is None:
        _native.save(views, target, metadata, bool(durable))
        return None
    if not blocking:
        snapshot = _native.Catalog.snapshot(views, metadata)
        return PendingSave(path, functools.partial(snapshot.save, path, bool(durable)))
    turn = Turn(path)
    try:
        turn.take()
        turn.wait()
        _native.save(views, path, metadata, bool(durable))
    finally:
        turn.finish()
    return None


def open_state(source: Target, *, mapped: bool, verify: bool) -> _native.Catalog:
    """Open a saved state or a pickle, once this process's saves of it have ended."""
    if path := _absolute(source):
        wait_for_saves(path)
    return _native.Catalog.open_state(source, mapped, verify)


def name_of_source(source: Target) -> str:
    path = _absolute(source)
    return _native.without_secrets(path) if path else "the file object"


def _in_storage_order(catalog: _native.Catalog, names: Collection[str]) -> list[str]:
    ordered = [name for name in catalog.keys() if name in names]
    if len(ordered) < len(names):
        missing = min(set(names).difference(ordered))
        raise MalformedError(f"it names tensor {missing!r:.200}, which the file lacks")
    return ordered


def _read_arrays(catalog: _native.Catalog, names: Collection[str]) -> dict[str, Any]:
    if not names:
        return {}
    return catalog.tensors(_arrays.ADAPTER, None, _in_storage_order(catalog, names))


def read(
    catalog: _native.Catalog,
    source: Target,
    framework: Framework,
    read_tensors: Callable[[_native.Catalog, dict[str, str]], dict[str, Any]],
    example: object = None,
) -> tuple[Any, list[str]]:
    """Return the state, and the names of the classes that stayed records.

    `read_tensors` is given the names, each with the device that the tensor was on.
    """
    try:
        structure = Structure(
            catalog.metadata() or {}, lambda name: _read_arrays(catalog, [name])[name]
        )
        names = _in_storage_order(catalog, structure.devices)
        tensors = read_tensors(catalog, {name: structure.devices[name] for name in names})
        arrays = _read_arrays(catalog, structure.array_names)
        budget = Budget(structure.size, sum(array.nbytes for array in arrays.values()))
        objects = Objects(framework, example, budget)
        return structure.build(framework, objects, tensors, arrays), list(objects.unregistered)
    except MalformedError as error:
        raise SafetensorError(
            f"Cannot load {name_of_source(source)}: its state's structure is malformed: {error}. "
            "`tensorkeep.open` gives the tensors without it"
        ) from None
    except UnreadableError as error:
        raise SafetensorError(f"Cannot load {name_of_source(source)}: {error}") from error.__cause__


def warn_of_records(source: Target, names: list[str]) -> None:
    if not names:
        return
    listed = ", ".join(f"{name:.200}" for name in names[:_LISTED_CLASSES])
    more = f" and {len(names) - _LISTED_CLASSES:,} more" if len(names) > _LISTED_CLASSES else ""
    warn_caller(
        f"{name_of_source(source)} refers to classes or functions that this program has not "
        f"registered, so they were loaded as inert records: {listed}{more}. To rebuild those that "
        "you trust, give them to `tensorkeep.register_classes`, or to `--allow` of "
        "`python -m tensorkeep.run`",
        RecordWarning,
    )
