"""Conversions between torch tensors and the native library."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from tensorkeep import _dtypes, _native
from tensorkeep._errors import SafetensorError, not_a, printable, unsavable
from tensorkeep._memory import View
from tensorkeep.torch import _gpu
from tensorkeep.torch._sharing import end_address, storage_ptr

# Older releases of torch lack some.
DTYPES: dict[str, torch.dtype] = {
    code: getattr(torch, name) for code, name in _dtypes.NAMES.items() if hasattr(torch, name)
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
# By size. torch cannot copy every dtype, but can view each as one of these.
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# The public function only looks at its argument and then calls this one.
_from_capsule: Callable[[Any], torch.Tensor] = getattr(torch._C, "_from_dlpack", from_dlpack)


class MetaTensorError(ValueError, NotImplementedError):
    """The reference raises torch's `NotImplementedError` here."""


class UnknownDtypeError(SafetensorError, KeyError):
    """The reference raises a `KeyError` here."""

    __str__ = Exception.__str__


def _converter_for(device: str | int, code: str) -> Callable[[Any], torch.Tensor] | None:
    if code not in DTYPES:
        return None
    dtype = DTYPES[code]
    if device != "cpu":
        return lambda capsule: _from_capsule(capsule).to(device).view(dtype)
    if code == "F4" or code.startswith("F8_"):
        return lambda capsule: _from_capsule(capsule).view(dtype)
    return _from_capsule


@functools.cache
def adapter_for(device: str | int) -> _native.Adapter:
    return _native.Adapter(
        functools.partial(_converter_for, device),
        dlpack=True,
        max_rank=1 << 16,
        copies=device != "cpu",
        # Observers and caches start empty and are resized, which borrowed memory cannot be.
        remake_empty=lambda tensor: tensor.new_empty(tensor.shape),
    )


def check_savable(name: str, tensor: object) -> None:
    """Raise unless `tensor` is a dense tensor with data, of a dtype that the format has."""
    if not isinstance(tensor, torch.Tensor):
        raise not_a("torch.Tensor", name, tensor)
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ValueError(
            f"You are trying to save a sparse tensors: `{[name]}` which this library does not "
            "support. Call `.to_dense()` on a sparse tensor, or `.unbind()` on a nested one."
        )
    if tensor.is_meta:
        raise MetaTensorError(
            f"Cannot copy out of meta tensor; no data! Give `{printable(name)}` its values "
            "before saving it."
        )
    if tensor.dtype not in CODES:
        raise UnknownDtypeError(*_dtypes.unknown(_dtypes.name_of(tensor.dtype), name).args)
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise unsavable(
            name,
            f"is a {type(tensor).__name__}, whose values are not plain memory. "
            "Save a plain tensor, such as a DTensor's `.full_tensor()`.",
        )
    try:
        storage_ptr(tensor)
    except (RuntimeError, ValueError) as error:
        raise unsavable(name, f"has no data that can be saved: {error}") from error


def checked_view_of(name: str, tensor: torch.Tensor) -> View:
    check_savable(name, tensor)
    return view_of(name, tensor)


def view_of(name: str, tensor: torch.Tensor) -> View:
    """Describe a tensor that passed `check_savable`. Only lazy or device tensors are copied."""
    # Other views are read from a GPU by torch.
    is_plain = not (tensor.is_conj() or tensor.is_neg())
    stream = _gpu.stream_for(tensor.device) if is_plain and tensor.is_contiguous() else None
    if stream is None and not (tensor.is_cpu and is_plain):
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    code = CODES[tensor.dtype]
    shape = list(tensor.shape)
    if code == "F4":
        if not shape:
            raise unsavable(name, "is a pair of F4 values with no dimension to hold them")
        shape[-1] *= 2
    size = tensor.element_size()
    strides = None if tensor.is_contiguous() else [step * size for step in tensor.stride()]
    storage = tensor.untyped_storage()
    # FSDP frees a parameter's storage and leaves its shape.
    if tensor.numel() and end_address(tensor) > storage.data_ptr() + storage.nbytes():
        raise unsavable(name, "has no data: its storage was freed or shrunk")
    return View(
        storage, code, shape, tensor.data_ptr(), tensor.numel() * size, strides, device=stream
    )
