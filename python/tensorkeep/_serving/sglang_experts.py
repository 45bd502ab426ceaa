"""Which experts of an SGLang model belong to other ranks. SGLang's loader has no such filter."""

import re
from typing import Any

from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE

from tensorkeep._serving.reader import NameRule

# Scales are always read, as some kernels need those of every expert.
_EXPERT_WEIGHT = re.compile(r"(.+\.experts)\.(\d+)\.\w+\.(?:weight|weight_packed|qweight)")
# Fails this import if SGLang's method is gone.
_ = FusedMoE._weight_loader_expert_ids


def foreign_expert_rule(model: Any) -> NameRule | None:
    """Return a rule for the tensors that the model's own layers would throw away, if there are any.

    Each layer is asked, which follows redundant experts and any placement. A tensor whose name
    leads to no such layer is kept.
    """
    if hasattr(model, "validate_loaded_weights"):
        return None  # it expects to see every name
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, FusedMoE) and layer.moe_ep_size > 1
    }

    def is_foreign(name: str) -> bool:
        match = _EXPERT_WEIGHT.fullmatch(name)
        if not match or (layer := layers.get(match[1])) is None:
            return False
        # No parameter is given, as only those of scales change the answer.
        return not list(layer._weight_loader_expert_ids(None, int(match[2])))

    return is_foreign if layers else None
