"""Reading stored tensors into memory that torch owns."""

import functools
from collections import defaultdict
from collections.abc import Mapping

import torch

from tensorkeep._dtypes import FLOATS
from tensorkeep._errors import printable
from tensorkeep._native import Catalog
from tensorkeep.torch import _gpu
from tensorkeep.torch._sharing import end_address
from tensorkeep.torch._tensors import CODES, DTYPES, adapter_for

_PIECE_BYTES = 16 << 20
CASTABLE = FLOATS & DTYPES.keys()


def torch_shape(code: str, shape: list[int]) -> torch.Size:
    """Return a stored shape as torch has it, where F4 values are pairs."""
    return torch.Size([*shape[:-1], shape[-1] // 2] if code == "F4" and shape else shape)


def stored_shape(catalog: Catalog, name: str) -> torch.Size:
    return torch_shape(*catalog.describe(name)[:2])


def _takes_direct_read(target: torch.Tensor, stored: str) -> bool:
    code = CODES.get(target.dtype)
    plain = target.is_contiguous() and not (target.is_conj() or target.is_neg())
    return plain and (code == stored or {code, stored} <= CASTABLE)


def _copy_in_pieces(
    catalog: Catalog, name: str, target: torch.Tensor, index: tuple[int, ...] = ()
) -> None:
    """Fill `target`, which is the part `index` of the tensor, through a small buffer."""
    code, shape, nbytes = catalog.describe(name)
    element_bytes = max(target.element_size(), nbytes // stored_shape(catalog, name).numel())
    piece = _PIECE_BYTES // element_bytes
    position, adapter = catalog.index_of(name), adapter_for("cpu")
    if target.numel() <= piece or (code == "F4" and len(index) == len(shape) - 1):
        target.copy_(catalog.slice(position, index, adapter))
    elif (rows := piece // target[0].numel()) == 0:
        for row in range(len(target)):
            _copy_in_pieces(catalog, name, target[row], (*index, row))
    else:
        for start in range(0, len(target), rows):
            part = slice(start, start + rows)
            target[part].copy_(catalog.slice(position, (*index, part), adapter))


def check_has_memory(name: str, target: torch.Tensor) -> None:
    storage = target.untyped_storage()
    if target.numel() and end_address(target) > storage.data_ptr() + storage.nbytes():
        raise RuntimeError(
            f"`{printable(name)}` cannot be loaded into: its storage was freed or shrunk"
        )


def fill(catalog: Catalog, targets: Mapping[str, torch.Tensor]) -> None:
    """Give each dense tensor the values stored under its name, cast as `copy_` would."""
    direct = defaultdict(list)
    stream_for = functools.cache(_gpu.stream_for)
    for name in sorted(targets, key=catalog.index_of):  # in storage order
        if not targets[name].numel():
            continue
        target = targets[name].detach()
        stream = stream_for(target.device)
        if (stream or target.is_cpu) and _takes_direct_read(target, catalog.describe(name)[0]):
            size = target.numel() * target.element_size()
            direct[stream].append((name, CODES[target.dtype], target.data_ptr(), size))
            # So that autograd refuses a backward pass that saved the old values.
            torch.autograd.graph.increment_version(target)
        else:
            with torch.inference_mode(target.is_inference()):
                _copy_in_pieces(catalog, name, target)
    try:
        for stream, destinations in direct.items():
            catalog.fill(destinations, stream)
    except BaseException:
        _gpu.release_pinned_memory()
        raise
