"""Reading one tensor to a device, where that gives what torch's own copy would."""

import torch

from tensorkeep import _dtypes
from tensorkeep._safe_open import PySafeSlice

# Casts among these round once, and alike in every release of torch. Those of F64 and FP8 do not.
_EXACT_CASTS = {"F32", "F16", "BF16"}


def read_to(stored: PySafeSlice, device: object, dtype: object) -> torch.Tensor | None:
    """Return `stored[...].to(device, dtype)` by way of the ring, or None to leave it to torch."""
    if not isinstance(device, torch.device | str | int) or str(device) in ("cpu", "disk", "meta"):
        return None
    if dtype is not None:
        wanted = _dtypes.CODES.get(_dtypes.name_of(dtype)) if type(dtype) is torch.dtype else None
        if wanted == stored.get_dtype():
            dtype = None
        elif not {wanted, stored.get_dtype()} <= _EXACT_CASTS:
            return None
    tensor: torch.Tensor | None = stored._read_to(device, dtype)
    return tensor
