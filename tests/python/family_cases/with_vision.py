import json

from safetensors.torch import load_file, save_file

from family_cases import SIZES, TOKENS, YARN, Case
from quantized_support import train_bpe

# The colours differ, so that a test can tell them apart.
COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
QWEN_IMAGES = COLOURS | {
    "image_processor_type": "Qwen2VLImageProcessor",
    "patch_size": 14,
    "size": {"shortest_edge": 3136, "longest_edge": 1003520},
}
QWEN_TOKENS = {
    "image_token_id": 639,
    "video_token_id": 638,
    "vision_start_token_id": 637,
    "vision_end_token_id": 636,
}
QWEN_TOWER = {
    "depth": 4,
    "hidden_size": 32,
    "intermediate_size": 96,
    "num_heads": 2,
    "patch_size": 14,
    "out_hidden_size": 64,
}
QWEN2_5_TOWER = QWEN_TOWER | {"fullatt_block_indexes": [1, 3]}
QWEN3_5_TOWER = QWEN_TOWER | {"num_position_embeddings": 100}
QWEN3_TOWER = QWEN3_5_TOWER | {"deepstack_visual_indexes": [2, 0]}
GEMMA_IMAGES = COLOURS | {
    "image_processor_type": "Gemma3ImageProcessor",
    "size": {"height": 84, "width": 84},
}
SIGLIP = {
    "hidden_size": 32,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 84,
    "patch_size": 14,
    "vision_use_head": False,
}
ROPE = {"rope_type": "default", "rope_theta": 500.0}
QWEN2_5_TEXT = {"rope_parameters": ROPE | {"mrope_section": [2, 3, 3]}}
QWEN3_TEXT = {"head_dim": 32, "rope_parameters": ROPE | {"mrope_section": [6, 5, 5]}}
MOE_TEXT = QWEN3_TEXT | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}


def with_images(settings, write_tokenizer=train_bpe):
    """A `write_tokenizer` that also writes how images are prepared."""

    def write(folder):
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
        return write_tokenizer(folder)

    return write


def with_inputs_first(folder):
    """Store the experts as the published models do."""
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            is_outputs_first = tensor.shape[1:] in ((192, 64), (64, 96))
            tensors[name] = (tensor.mT if is_outputs_first else tensor).contiguous()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return train_bpe(folder)


def qwen_vl(model_type, text, tower, outer=None, write_tokenizer=train_bpe, **options):
    text = SIZES | TOKENS | {"model_type": f"{model_type}_text", "rms_norm_eps": 1e-6} | text
    return Case(
        model_type,
        QWEN_TOKENS | {"text_config": text, "vision_config": tower} | (outer or {}),
        auto="AutoModelForImageTextToText",
        write_tokenizer=with_images(QWEN_IMAGES, write_tokenizer),
        left_on_return=("rope.dimension_sections", "n_deepstack_layers"),
        replicated=("visual",),
        **options,
    )


EPSILON = ("rms_norm_eps",)
RENAMED = {"save_original_format": False}
TIED = {"tie_word_embeddings": True}
CASES = {
    "qwen2_5_vl": qwen_vl("qwen2_5_vl", QWEN2_5_TEXT, QWEN2_5_TOWER, remarks=EPSILON),
    "qwen2_5_vl-tied-yarn": qwen_vl(
        "qwen2_5_vl",
        {"max_position_embeddings": 256, "rope_parameters": YARN | {"mrope_section": [2, 3, 3]}},
        QWEN2_5_TOWER | {"fullatt_block_indexes": []},
        TIED,
        saving=RENAMED,
        remarks=EPSILON,
    ),
    "qwen3_vl": qwen_vl("qwen3_vl", QWEN3_TEXT, QWEN3_TOWER, TIED),
    "qwen3_vl_moe": qwen_vl("qwen3_vl_moe", MOE_TEXT, QWEN3_TOWER, saving=RENAMED),
    "qwen3_vl_moe-inputs-first": qwen_vl(
        "qwen3_vl_moe", MOE_TEXT, QWEN3_TOWER, write_tokenizer=with_inputs_first
    ),
}
