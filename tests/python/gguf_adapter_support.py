"""PEFT adapters for the small models of every family."""

import warnings

import torch

import tensorkeep
from family_support import FAMILIES

# Parts of the names of what lies outside a text model's GGUF file.
TOWERS = ("vision", "visual", "audio", "multi_modal_projector", "cls.predictions")
# A grouped convolution, and the biases of all experts.
NOT_MATRICES = ("conv1d", "proj_bias")
# Parts of the names of the matrices that llama.cpp applies no LoRA to, and more by `model_type`.
WITHOUT_LORA = (
    *("wpe", "position_embeddings", "token_type_embeddings", "relative_attention_bias"),
    *("pooler", "classifier", "embed_tokens_per_layer", "per_layer_model_projection"),
)
LATENT = ("q_proj", "q_a_proj", "q_b_proj", "kv_a_proj", "kv_b_proj", "lm_head")
PRECISE = ("o_proj", "mlp.down_proj", "shared_experts.down_proj")
ALSO_WITHOUT_LORA = {
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "glm4": PRECISE,
    "glm4_moe": PRECISE,
}
# The ranks and the scales differ among the modules, and GGUF has one alpha.
UNEVEN = {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"k_proj": 3}}


def matrices_of(model):
    """The names of the text model's matrices, but for those that several modules share."""
    named = list(model.named_parameters(remove_duplicate=False))
    owners = [id(parameter) for _, parameter in named]
    return [
        name
        for name, parameter in named
        if parameter.ndim > 1 and owners.count(id(parameter)) == 1
        if not any(map(name.count, TOWERS + NOT_MATRICES))
        if not (name.startswith("lm_head.") and "ForMaskedLM" in type(model).__name__)
    ]


def matrices_with_lora(model, family):
    without = WITHOUT_LORA + ALSO_WITHOUT_LORA.get(FAMILIES[family].model_type, ())
    return [name for name in matrices_of(model) if not any(map(name.count, without))]


def add_lora(model, folder, matrices, saves_embedding="auto", **settings):
    """Give the model a random adapter on these parameters, save that, and return PEFT's model."""
    import peft
    from transformers.pytorch_utils import Conv1D

    layers = (torch.nn.Linear, torch.nn.Embedding, Conv1D)
    modules = [name for name, each in model.named_modules() if isinstance(each, layers)]
    modules = [
        name for name in modules if f"{name}.weight" in matrices and not name.endswith("router")
    ]
    bare = [name for name in matrices if name.removesuffix(".weight") not in modules]
    settings = {"r": 4, "lora_alpha": 6} | settings
    config = peft.LoraConfig(target_modules=modules, target_parameters=bare or None, **settings)
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(model, config).eval()
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.data += torch.randn_like(parameter) * 0.04
        for name, parameter in adapted.named_parameters():
            if "lora_embedding_B" in name:
                parameter.data *= 0.2
        adapted.save_pretrained(folder, save_embedding_layers=saves_embedding)
    return adapted


def quietly(source, output, **options):
    """`convert`, whose warnings are also in the report that it returns."""
    with warnings.catch_warnings(action="ignore"):
        return tensorkeep.convert(source, output, durable=False, force=True, **options)
