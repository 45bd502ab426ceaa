"""What `torch.save` is used for, without pickle."""

from typing import Any, Literal, overload

from tensorkeep._state import files
from tensorkeep._state.background import PendingSave
from tensorkeep._typing import Path, Target
from tensorkeep.torch._state_framework import Torch
from tensorkeep.torch._state_placement import Placement


@overload
def save_state(
    obj: object,
    path: Target,
    *,
    blocking: Literal[True] = True,
    durable: bool = True,
    checksum: bool = False,
) -> None: ...
@overload
def save_state(
    obj: object,
    path: Path,
    *,
    blocking: Literal[False],
    durable: bool = True,
    checksum: bool = False,
) -> PendingSave: ...
@overload
def save_state(
    obj: object, path: Path, *, blocking: bool, durable: bool = True, checksum: bool = False
) -> PendingSave | None: ...
def save_state(
    obj: object,
    path: Target,
    *,
    blocking: bool = True,
    durable: bool = True,
    checksum: bool = False,
) -> PendingSave | None:
    """Write nested containers, values and tensors as one safetensors file, atomically.

    With `blocking=False` the tensors are copied, and the returned handle follows the write.
    `durable=False` skips the flush to the device.
    """
    return files.save(obj, path, Torch(), blocking=blocking, durable=durable, checksum=checksum)


def load_state(path: Target, *, verify: bool = False, like: object = None) -> Any:
    """Return what `save_state` or `torch.save` was given, and run no code from the file.

    Tensors are on the CPU, in memory of their own. The named tuples, dataclasses and enums in
    `like` count as registered for this call.
    """
    catalog = files.open_state(path, mapped=False, verify=verify)
    placement = Placement("cpu")
    state, unregistered = files.read(catalog, path, Torch(placement), placement.read, like)
    files.warn_of_records(path, unregistered)
    return state
