"""The files that the examples of docs/diffusion-adapters.md name."""

import json

import torch
from safetensors.torch import save_file


def make_diffusion_files(folder):
    """A FLUX of one projection in each network, in both layouts, and a LoRA as kohya names it."""
    parts = ("attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp")
    pipeline = {
        "transformer": [f"single_transformer_blocks.0.{part}" for part in parts],
        "text_encoder": ["text_model.encoder.layers.0.mlp.fc1"],
    }
    for component, modules in pipeline.items():
        (inner := folder / "FLUX.1-dev" / component).mkdir(parents=True)
        (inner / "config.json").write_text("{}")
        stem = "model" if component == "text_encoder" else "diffusion_pytorch_model"
        weights = {f"{module}.weight": torch.ones(4, 4) for module in modules}
        save_file(weights, inner / f"{stem}.safetensors")
    index = {
        "transformer": ["diffusers", "FluxTransformer2DModel"],
        "text_encoder": ["transformers", "CLIPTextModel"],
    }
    (folder / "FLUX.1-dev" / "model_index.json").write_text(json.dumps(index))
    single = {"single_blocks.0.linear1.weight": torch.ones(16, 4)}
    save_file(single, folder / "flux1-dev.safetensors")

    lora = {}
    for module, outputs in (
        ("lora_unet_single_blocks_0_linear1", 16),
        ("lora_te1_text_model_encoder_layers_0_mlp_fc1", 4),
    ):
        lora[f"{module}.lora_down.weight"] = torch.ones(2, 4)
        lora[f"{module}.lora_up.weight"] = torch.ones(outputs, 2)
        lora[f"{module}.alpha"] = torch.tensor(1.0)
    save_file(lora, folder / "style.safetensors")
