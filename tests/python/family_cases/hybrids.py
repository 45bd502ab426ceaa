"""Qwen3-Next, Qwen3.5, Llama 4 and gpt-oss."""

from dataclasses import replace

from family_cases import SIZES, TOKENS, YARN, Case, decoder
from family_cases.with_vision import QWEN3_5_TOWER, QWEN_IMAGES, QWEN_TOKENS, with_images

FUSED = {"save_original_format": False}
SHORT = {"max_position_embeddings": 256}
# Three value heads for each of two key heads, so that no reordering is its own inverse.
DELTA_NET = {
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 96,
    "shared_expert_intermediate_size": 128,
}
SECTIONS = {"partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2], "mrope_interleaved": True}
NARROW = {key: size for key, size in SIZES.items() if key != "intermediate_size"}
LLAMA4 = {"head_dim": 32, "num_local_experts": 4, "intermediate_size_mlp": 192}
SCOUT_ROPE = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 1.0}
LLAMA4_VISION = {
    "hidden_size": 32,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "vision_output_dim": 32,
    "projector_input_dim": 32,
    "projector_output_dim": 32,
}
GPT_OSS = {"head_dim": 32, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8}


def steady_delta_nets(model):
    """A new delta net forgets all but the last token, and its norm magnifies rounding errors."""
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data -= 5
        elif name.endswith(("linear_attn.out_proj.weight", "experts.down_proj")):
            parameter.data /= 4


def qwen_wrapper(model_type, text, **outer):
    return Case(
        model_type,
        {"text_config": text | {"model_type": f"{model_type}_text"}, "vision_config": QWEN3_5_TOWER}
        | QWEN_TOKENS
        | outer,
        auto="AutoModelForImageTextToText",
        write_tokenizer=with_images(QWEN_IMAGES),
        replicated=("visual",),
    )


QWEN_CASES = {
    "qwen3_next": decoder("qwen3_next", DELTA_NET | EXPERTS),
    "qwen3_next-fused-yarn": decoder(
        "qwen3_next",
        DELTA_NET | EXPERTS | SHORT | {"full_attention_interval": 2, "rope_parameters": YARN},
        saving=FUSED,
    ),
    "qwen3_5_text": decoder(
        "qwen3_5_text", DELTA_NET | SHORT | {"rope_parameters": YARN | SECTIONS}
    ),
    "qwen3_5-tied": qwen_wrapper(
        "qwen3_5",
        SIZES | TOKENS | DELTA_NET | {"linear_num_value_heads": 2, "tie_word_embeddings": True},
        tie_word_embeddings=True,
    ),
    "qwen3_5_moe_text": Case("qwen3_5_moe_text", NARROW | TOKENS | DELTA_NET | EXPERTS),
    "qwen3_5_moe": qwen_wrapper("qwen3_5_moe", NARROW | TOKENS | DELTA_NET | EXPERTS),
}
CASES = {name: replace(case, adjust=steady_delta_nets) for name, case in QWEN_CASES.items()} | {
    "llama4_text": decoder(
        "llama4_text", LLAMA4 | SHORT | {"rope_parameters": SCOUT_ROPE, "num_experts_per_tok": 2}
    ),
    "llama4-interleaved": Case(
        "llama4",
        {
            "text_config": SIZES | TOKENS | LLAMA4 | {"interleave_moe_layer_step": 2},
            "vision_config": LLAMA4_VISION,
        },
        auto="AutoModelForImageTextToText",
        remarks=("vision_model", "multi_modal_projector"),
        replicated=("vision_model", "multi_modal_projector"),
    ),
    # llama.cpp rounds the range that YaRN blends, and the published config does not.
    "gpt_oss": decoder("gpt_oss", GPT_OSS, remarks=("truncate",), tolerance=0.02),
    "gpt_oss-truncated-tied": decoder(
        "gpt_oss",
        GPT_OSS
        | SHORT
        | {
            "rope_parameters": YARN,
            "tie_word_embeddings": True,
            "layer_types": ["sliding_attention"] * 3 + ["full_attention"],
        },
    ),
}
