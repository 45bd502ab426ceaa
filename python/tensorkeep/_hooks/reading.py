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
    if dtype is None:
        return stored._read_to(device)
    if not isinstance(dtype, torch.dtype):
        return None
    codes = {stored.get_dtype(), _dtypes.CODES.get(_dtypes.name_of(dtype))}
    if len(codes) == 1:
        return stored._read_to(device)
    return stored._read_to(device, dtype) if codes <= _EXACT_CASTS else None
