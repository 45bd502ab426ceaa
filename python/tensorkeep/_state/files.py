"""State to and from a file."""

import functools
import os
from typing import Any

from tensorkeep import _arrays, _native
from tensorkeep._errors import SafetensorError
from tensorkeep._options import open_options
from tensorkeep._saving import with_checksums
from tensorkeep._state.background import PendingSave, Turn, wait_for_saves
from tensorkeep._state.decode import Structure
from tensorkeep._state.encode import encode
from tensorkeep._state.format import Framework, MalformedError, UnreadableError, UnsavableError
from tensorkeep._typing import Target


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
        raise UnsavableError(f"Cannot save {path or 'to the file object'}: {error}") from None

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


def _read(catalog: _native.Catalog, names: set[str], adapter: _native.Adapter) -> dict[str, Any]:
    in_storage_order = [name for name in catalog.keys() if name in names]
    if len(in_storage_order) < len(names):
        missing = min(names.difference(in_storage_order))
        raise MalformedError(f"it names tensor {missing!r:.200}, which the file lacks")
    return catalog.tensors(adapter, None, in_storage_order)


def load(source: Target, framework: Framework, adapter: _native.Adapter, verify: bool) -> Any:
    path = _absolute(source)
    if path:
        wait_for_saves(path)
    catalog = _native.Catalog.open(source, open_options(verify=verify))
    name = _native.without_secrets(path) if path else "the file object"
    if catalog.format() != "safetensors":
        raise SafetensorError(
            f"Cannot load {name}: its format is {catalog.format()}, and `save_state` did not write "
            "it. `tensorkeep.open` gives its tensors. If you trust it, load it in the old way "
            "once, and give the result to `save_state`"
        )
    try:
        structure = Structure(catalog.metadata())
        tensors = _read(catalog, structure.tensor_names, adapter)
        arrays = _read(catalog, structure.array_names, _arrays.ADAPTER)
        return structure.build(framework, tensors, arrays)
    except MalformedError as error:
        raise SafetensorError(
            f"Cannot load {name}: its state's structure is malformed: {error}. "
            "`load_file` gives the tensors without it"
        ) from None
    except UnreadableError as error:
        raise SafetensorError(f"Cannot load {name}: {error}") from None
