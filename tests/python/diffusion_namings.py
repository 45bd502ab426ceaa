"""The ways in which trainers name one LoRA's tensors.

A LoRA here is a dict from modules to their `down`, `up` and `alpha`. A module starts with its
component, and goes on in Diffusers' layout, or for a denoiser in the original one.
"""

import re

import torch

from diffusion_support import LDM, below, prefixed, random_lora, renamed, state_of


def lora_for(model, only="", *, original=False):
    """On the modules that match `only`."""
    weights = state_of(model.networks)
    if original:
        weights = {n: each for n, each in weights.items() if n.startswith("text_encoder")}
        weights |= prefixed(f"{model.denoiser}.", below(model.single_file, LDM))
    return {name: each for name, each in random_lora(weights).items() if re.search(only, name)}


def wrapped(module):
    """CLIP's modules as Transformers 4 names them."""
    return re.sub(r"^(text_encoder(_2)?)\.(encoder\.layers)", r"\1.text_model.\3", module)


def with_alphas(lora, name_of):
    tensors = {}
    for module, each in lora.items():
        name = name_of(wrapped(module))
        tensors[f"{name}.lora_down.weight"] = each.down
        tensors[f"{name}.lora_up.weight"] = each.up
        tensors[f"{name}.alpha"] = torch.tensor(each.alpha)
    return tensors


def without_alphas(lora, name_of, down="lora_A.weight", up="lora_B.weight"):
    tensors = {}
    for module, each in lora.items():
        name = name_of(wrapped(module))
        tensors[name + down] = each.down
        tensors[name + up] = each.up * (each.alpha / len(each.down))
    return tensors


def kohya(lora, denoiser="lora_unet", first="lora_te1", second="lora_te2"):
    changes = [("^(unet|transformer)", denoiser), ("^text_encoder_2", second)]
    changes += [("^text_encoder", first), (r"\.", "_")]
    return with_alphas(lora, lambda module: renamed(module, *changes))


def kohya_sd(lora):
    return kohya(lora, first="lora_te")


def kohya_flux(lora):
    return kohya(lora, second="lora_te3")


def one_trainer(lora):
    return kohya(lora, denoiser="lora_transformer")


def lycoris(lora):
    return kohya(lora, denoiser="lycoris")


def comfy(lora):
    changes = [
        ("^(unet|transformer)", "diffusion_model"),
        (r"^text_encoder_2(?=\.encoder\.block)", "text_encoders.t5xxl.transformer"),
        ("^text_encoder_2", "text_encoders.clip_g.transformer"),
        (r"^text_encoder\.", "text_encoders.clip_l.transformer."),
    ]
    return with_alphas(lora, lambda module: renamed(module, *changes))


def peft(lora):
    return without_alphas(lora, lambda module: f"{module}.")


def peft_of_transformers_5(lora):
    return {
        name.replace("text_encoder.text_model", "text_encoder"): t for name, t in peft(lora).items()
    }


def unprefixed(lora):
    return without_alphas(lora, lambda module: module.split(".", 1)[1] + ".")


def ai_toolkit(lora):
    return prefixed("diffusion_model.", unprefixed(lora))


def fal(lora):
    return prefixed("base_model.model.", unprefixed(lora))


def linear_layers(lora):
    """Diffusers' own LoRA layers, before it used PEFT."""

    def name_of(module):
        return module + (".lora_linear_layer." if module.startswith("text") else ".lora.")

    return without_alphas(lora, name_of, "down.weight", "up.weight")


def attention_processors(lora):
    changes = [(r"\.(to_\w+)(\.0)?$", r".processor.\1"), (r"\.(\w+)_proj$", r".to_\1")]
    return without_alphas(
        lora, lambda module: renamed(module, *changes), "_lora.down.weight", "_lora.up.weight"
    )


def xlabs(lora):
    changes = [
        (r"^transformer\.", ""),
        (r"img_attn\.(\w+)", r"processor.\1_lora1"),
        (r"txt_attn\.(\w+)", r"processor.\1_lora2"),
        ("linear1", "processor.qkv_lora"),
        ("linear2", "processor.proj_lora"),
    ]
    tensors = without_alphas(
        lora, lambda module: renamed(module, *changes), ".down.weight", ".up.weight"
    )
    # In a single block, it adapts only the three sevenths of "linear1" that go to attention.
    return {
        name: each[: len(each) * 3 // 7] if name.endswith("qkv_lora.up.weight") else each
        for name, each in tensors.items()
    }
