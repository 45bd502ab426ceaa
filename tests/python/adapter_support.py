"""Adapters that PEFT writes, and what PEFT makes of them."""

import copy
import warnings

import torch

from family_support import load_whole


def adapt(model, folder, saving=None, config=None, **settings):
    """Give the model a LoRA with nothing left as it started, save that, and return PEFT's model."""
    import peft

    torch.manual_seed(len(folder.name))
    with warnings.catch_warnings(action="ignore"):
        config = config or peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | copy.deepcopy(settings))
        adapted = peft.get_peft_model(model, config).eval()
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.data += torch.randn_like(parameter) * 0.04
        adapted.save_pretrained(folder, **saving or {})
    return adapted


def train_adapter(base, folder, **settings):
    return adapt(load_whole(base, dtype=torch.float32), folder, **settings)


def merged_by_peft(adapted):
    with warnings.catch_warnings(action="ignore"):
        return adapted.merge_and_unload().state_dict()


def assert_within_one_unit(found, exact):
    """Against F32 values. Where terms cancel, those depend on the order of the sum."""
    assert found.keys() == exact.keys()
    for name, values in exact.items():
        assert found[name].shape == values.shape, name
        if not values.is_floating_point() or values.isinf().any():
            assert torch.equal(found[name], values), name
            continue
        unit = torch.finfo(found[name].dtype).eps * torch.exp2(values.abs().log2().floor())
        noise = 4 * torch.finfo(torch.float32).eps * values.abs().max()
        assert ((found[name].float() - values).abs() <= unit.clamp(min=noise)).all(), name
