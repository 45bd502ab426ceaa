"""Transformers passes each whole tensor, with its device and dtype, through one function.

The hook returns the same tensor at the same moment, so quantizers, conversions and offloading see
no difference. Tensor-parallel slices do not pass through that function.
"""

import functools
from types import ModuleType
from typing import Any

from tensorkeep._hooks.functions import is_original
from tensorkeep._hooks.reading import read_to
from tensorkeep._safe_open import PySafeSlice

# None of these calls `safe_open.prefetch`. One that does has the ring without a hook.
RELEASES = {(5, minor) for minor in range(19, 28)}


def hook(core_model_loading: ModuleType) -> None:
    if not is_original(core_model_loading, "_materialize_copy", "tensor device dtype"):
        return
    original = core_model_loading._materialize_copy

    @functools.wraps(original)
    def materialize_copy(tensor: Any, device: object = None, dtype: object = None) -> Any:
        placed = read_to(tensor, device, dtype) if isinstance(tensor, PySafeSlice) else None
        return original(tensor, device, dtype) if placed is None else placed

    vars(core_model_loading)["_materialize_copy"] = materialize_copy
