"""A small gpt-oss with MXFP4 experts, stored as OpenAI stores them."""

import torch

from family_support import tiny_family
from quantized_support import change_weights, edit_json

CODES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
EXPERTS = {"gate_up_proj": ("gate", "up"), "down_proj": ("down",)}


def mxfp4_gpt_oss(folder):
    """Save random codes and scales. Return the model with the values that they stand for."""
    model = tiny_family(folder, "gpt_oss-truncated-tied")

    def pack(weights):
        for name in [each for each in weights if each.endswith(tuple(EXPERTS))]:
            experts, inputs, outputs = weights.pop(name).shape
            codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
            scales = torch.randint(120, 124, codes.shape[:-1])
            weights[f"{name}_blocks"] = (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8)
            weights[f"{name}_scales"] = scales.to(torch.uint8)
            values = torch.ldexp(CODES[codes], scales[..., None] - 127)
            model.get_parameter(name).data = values.flatten(2).mT.contiguous()

    change_weights(folder, pack)
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    settings = {"quant_method": "mxfp4", "modules_to_not_convert": kept}
    edit_json(folder / "config.json", lambda config: config.update(quantization_config=settings))
    return model


def experts_in_gguf(model):
    """The values that each of GGUF's tensors of experts must have."""
    return {
        f"blk.{number}.ffn_{role}_exps.weight": (
            getattr(layer.mlp.experts, name).detach().mT[:, at :: len(roles)]
        )
        for number, layer in enumerate(model.model.layers)
        for name, roles in EXPERTS.items()
        for at, role in enumerate(roles)
    }
