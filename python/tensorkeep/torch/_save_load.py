"""What `torch.save` and `torch.load` do, with saved states in the place of pickles."""

from typing import Any

from tensorkeep._native import Catalog
from tensorkeep._state import files
from tensorkeep._state.background import PendingSave
from tensorkeep._state.decode import has_structure
from tensorkeep._typing import Target
from tensorkeep.torch._state_framework import Torch
from tensorkeep.torch._state_placement import MapLocation, Placement


def save(
    obj: object, f: Target, *, blocking: bool = True, durable: bool = True, checksum: bool = False
) -> PendingSave | None:
    """As `save_state`, but keep the tensors' devices, attributes and classes."""
    framework = Torch(keeps_all=True)
    return files.save(obj, f, framework, blocking=blocking, durable=durable, checksum=checksum)


def read(catalog: Catalog, source: Target, placement: Placement) -> tuple[Any, list[str]]:
    """Return the state, and the names of the classes that stayed records."""
    if not has_structure(catalog.metadata() or {}):
        return placement.read(catalog, dict.fromkeys(catalog.keys(), "cpu")), []
    return files.read(catalog, source, Torch(placement), placement.read)


def load(
    f: Target, map_location: MapLocation = None, *, mmap: bool = False, verify: bool = False
) -> Any:
    """Read a saved state, a pickle or a plain safetensors file, and run nothing from it."""
    placement = Placement(map_location)
    state, unregistered = read(files.open_state(f, mapped=mmap, verify=verify), f, placement)
    files.warn_of_records(f, unregistered)
    return state
