"""Where a state's tensors go: `map_location`, with the meaning that `torch.load` gives it."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch

from tensorkeep._native import Catalog
from tensorkeep._state.format import require
from tensorkeep.torch._loading import allocate, load_tensors
from tensorkeep.torch._tensors import adapter_for

MapLocation: TypeAlias = torch.device | str | Mapping[str, str] | Callable[[Any, str], Any] | None

_DEVICE = re.compile(r"[a-z][a-z0-9_]{0,31}(:[0-9]{1,4})?")
_restore: Callable[[Any, str], Any] = torch.serialization.default_restore_location


class Placement:
    def __init__(self, map_location: MapLocation) -> None:
        kinds = (torch.device, str, Mapping, type(None))
        if not (isinstance(map_location, kinds) or callable(map_location)):
            raise TypeError(
                "map_location must be a device, its name, a dict of names or a function, not "
                f"{type(map_location).__name__}"
            )
        self._wanted = map_location

    def _moved(self, storage: Any, saved_on: str) -> Any:
        """torch knows each kind of device, and words the error for one that is missing."""
        wanted = self._wanted
        if isinstance(wanted, torch.device | str):
            return _restore(storage, str(wanted))
        require(_DEVICE.fullmatch(saved_on), f"{saved_on!r:.80} is not a device")
        if isinstance(wanted, Mapping):
            return _restore(storage, str(wanted.get(saved_on, saved_on)))
        moved = wanted(storage, saved_on) if wanted else None
        return _restore(storage, saved_on) if moved is None else moved

    def device_for(self, saved_on: str) -> str:
        if self._wanted == "cpu" or (self._wanted is None and saved_on == "cpu"):
            return "cpu"
        return str(self._moved(torch.UntypedStorage(0, device="cpu"), saved_on).device)  # type: ignore[no-untyped-call]

    def _through_function(self, tensor: torch.Tensor, saved_on: str) -> torch.Tensor:
        storage = tensor.untyped_storage()
        moved = self._moved(storage, saved_on)
        if moved is storage:
            return tensor
        result = torch.empty(0, dtype=tensor.dtype, device=moved.device)
        return result.set_(moved.untyped(), tensor.storage_offset(), tensor.shape, tensor.stride())

    def read(self, catalog: Catalog, devices: dict[str, str]) -> dict[str, torch.Tensor]:
        """`devices` says where each tensor was when it was saved."""
        if callable(self._wanted):
            on_cpu = load_tensors(catalog, "cpu", None, list(devices))
            return {
                name: self._through_function(on_cpu.pop(name), saved_on)
                for name, saved_on in devices.items()
            }
        targets = {saved_on: self.device_for(saved_on) for saved_on in set(devices.values())}
        names_for: dict[str, list[str]] = defaultdict(list)
        for name, saved_on in devices.items():
            names_for[targets[saved_on]].append(name)
        tensors: dict[str, torch.Tensor] = {}
        for device, names in names_for.items():
            if device == "meta":
                tensors.update({name: allocate(catalog, name, device) for name in names})
            elif device == "cpu":
                tensors.update(catalog.tensors(adapter_for(device), None, names))
            else:
                tensors.update(load_tensors(catalog, device, None, names))
        return tensors
