"""Helpers that are private in the reference, but that other libraries use."""

import torch

from tensorkeep._arrays import Array
from tensorkeep.torch._tensors import DTYPES

# A copy, since programs add to it.
TYPES = dict(DTYPES)
SIZES = {dtype: dtype.itemsize for dtype in DTYPES.values()}


def dtype_named(dtype_str: str) -> torch.dtype:
    """Return the dtype for a header's name, or raise `KeyError`."""
    return TYPES[dtype_str]


def to_bytes_array(tensor: torch.Tensor) -> tuple[Array, torch.Tensor]:
    """Return a tensor's row-major bytes, and the tensor that holds them."""
    held = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return held.as_strided((held.numel(),), (1,)).view(torch.uint8).numpy(), held
