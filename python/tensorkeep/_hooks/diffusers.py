"""Diffusers maps a whole file before it knows the devices, and copies the tensors later.

So one wrapper notes where each mapped tensor came from. Another, around the loading of a shard,
swaps those that the model will keep on a GPU for tensors that are there already, in their final
dtype. Diffusers then adopts them with no copy, and the mapped pages are never touched.
"""

import functools
import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorkeep._errors import SafetensorError
from tensorkeep._hooks.functions import is_original
from tensorkeep._hooks.reading import read_to
from tensorkeep._safe_open import PySafeSlice, safe_open

RELEASES = {(0, 43), (0, 44)}

_PARAMETERS = {
    "load_state_dict": "checkpoint_file disable_mmap map_location",
    "_determine_param_device": "param_name device_map",
    "_load_shard_file": """
        shard_file model model_state_dict device_map dtype hf_quantizer keep_in_fp32_modules
        loaded_keys unexpected_keys offload_index offload_folder state_dict_index state_dict_folder
        ignore_mismatched_sizes low_cpu_mem_usage disable_mmap
    """,
}


class _File(NamedTuple):
    path: str
    identity: tuple[int, ...]


# For each mapped tensor, its file and its name there. Diffusers renames some before it loads them.
_origins: Any = WeakIdKeyDictionary()


def _file_at(path: object) -> _File | None:
    if not isinstance(path, str | os.PathLike) or not str(path).endswith(".safetensors"):
        return None
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return _File(str(path), (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))


def _slices_of(file: _File) -> dict[str, PySafeSlice]:
    """Open the file again. Give nothing if it is no longer the one that Diffusers mapped."""
    try:
        with safe_open(file.path, "pt") as handle:
            slices = {name: handle.get_slice(name) for name in handle.keys()}
    except (OSError, SafetensorError):
        return {}
    return slices if _file_at(file.path) == file else {}


def _noting_origins(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def load_state_dict(
        checkpoint_file: object, disable_mmap: bool = False, map_location: object = "cpu"
    ) -> Any:
        # Without a mapping the bytes have been read, and reading them again gains nothing.
        file = _file_at(checkpoint_file) if map_location == "cpu" and not disable_mmap else None
        tensors = original(checkpoint_file, disable_mmap, map_location)
        if file is not None:
            for name, tensor in tensors.items():
                _origins[tensor] = file, name
        return tensors

    return load_state_dict


def _plain_slots(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the parameters and buffers that keep the very tensor that they are given.

    One with two names is set twice, and both values would be on the device until the shard ends.
    """
    slots: dict[str, torch.Tensor] = dict(model.named_buffers(remove_duplicate=False))
    slots.update(model.named_parameters(remove_duplicate=False))
    names = Counter(map(id, slots.values()))
    return {
        name: slot
        for name, slot in slots.items()
        if names[id(slot)] == 1 and type(slot) in (torch.Tensor, torch.nn.Parameter)
    }


def _final_dtype(name: str, value: torch.Tensor, slot: torch.Tensor, call: dict[str, Any]) -> Any:
    if call["dtype"] is None or not value.is_floating_point():
        return slot.dtype
    is_kept_wide = any(part in name.split(".") for part in call["keep_in_fp32_modules"] or ())
    return torch.float32 if is_kept_wide else call["dtype"]


def _placed(tensors: dict[str, Any], call: dict[str, Any], utilities: ModuleType) -> dict[str, Any]:
    """Return `tensors`, with those that the ring can serve on their devices."""
    placed, slots = dict(tensors), _plain_slots(call["model"])
    slices_of = functools.cache(_slices_of)
    for name, value in tensors.items():
        slot = slots.get(name) if name in call["model_state_dict"] else None
        if slot is None or value not in _origins or value.shape != slot.shape:
            continue
        file, stored_name = _origins[value]
        if (stored := slices_of(file).get(stored_name)) is not None:
            device = utilities._determine_param_device(name, call["device_map"])
            on_device = read_to(stored, device, _final_dtype(name, value, slot, call))
            placed[name] = value if on_device is None else on_device
    return placed


def _is_plain_load(call: dict[str, Any], modeling_utils: ModuleType) -> bool:
    # A model's own version of this may change values, and not only names.
    fix_keys = "_fix_state_dict_keys_on_load"
    return (
        call["hf_quantizer"] is None
        and call["low_cpu_mem_usage"]
        and not call["disable_mmap"]
        and any(str(each) not in ("cpu", "disk") for each in (call["device_map"] or {}).values())
        and getattr(type(call["model"]), fix_keys, None)
        is getattr(modeling_utils.ModelMixin, fix_keys)
    )


def hook(modeling_utils: ModuleType) -> None:
    utilities = sys.modules.get("diffusers.models.model_loading_utils")
    if utilities is None or not all(is_original(utilities, *each) for each in _PARAMETERS.items()):
        return
    original = utilities._load_shard_file
    signature = inspect.signature(original)
    load_state_dict = _noting_origins(utilities.load_state_dict)

    @functools.wraps(original)
    def load_shard_file(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        call = bound.arguments
        # Whoever replaces the reader later may give other values than the file's.
        is_ours = utilities.load_state_dict is modeling_utils.load_state_dict is load_state_dict
        if is_ours and _is_plain_load(call, modeling_utils):
            call["shard_file"] = _placed(load_state_dict(call["shard_file"]), call, utilities)
        return original(**call)

    wrappers = {"load_state_dict": load_state_dict, "_load_shard_file": load_shard_file}
    if all(getattr(modeling_utils, name, None) is getattr(utilities, name) for name in wrappers):
        vars(utilities).update(wrappers)
        vars(modeling_utils).update(wrappers)
