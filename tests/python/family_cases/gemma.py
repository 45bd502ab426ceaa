from family_cases import SIZES, TOKENS, YARN, Case, decoder
from family_cases.with_vision import GEMMA_IMAGES, SIGLIP, with_images

SLIDING, FULL = "sliding_attention", "full_attention"
PLAIN = {"rope_type": "default", "rope_theta": 100.0}
LINEAR = {"rope_type": "linear", "rope_theta": 500.0, "factor": 8.0}
WINDOW = {"head_dim": 32, "sliding_window": 8}
# Low enough to bend the scores and the logits.
GEMMA2 = WINDOW | {
    "query_pre_attn_scalar": 32,
    "attn_logit_softcapping": 2.0,
    "final_logit_softcapping": 3.0,
}
GEMMA3 = WINDOW | {
    "query_pre_attn_scalar": 32,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING],
    "rope_parameters": {FULL: LINEAR, SLIDING: PLAIN},
}
GEMMA4 = WINDOW | {
    "global_head_dim": 64,
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
    "hidden_size_per_layer_input": 0,
    "pad_token_id": 0,
    # Nothing scales the scores. With norms at full strength, rounding changes what is attended to.
    "rms_norm_eps": 1.0,
}
# As E2B has them.
SHARING = {
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": TOKENS["vocab_size"],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "final_logit_softcapping": 3.0,
}
KEYS_AS_VALUES = {
    "attention_k_eq_v": True,
    "num_key_value_heads": 4,
    "num_global_key_value_heads": 2,
    "use_bidirectional_attention": "vision",
}
EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 96,
}
PROPORTIONAL = LINEAR | {"rope_type": "proportional", "partial_rotary_factor": 0.5}
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
GEMMA3_PARTS = ("vision_tower", "multi_modal_projector")
GEMMA4_PARTS = ("vision_tower", "embed_vision", "audio_tower", "embed_audio")
PER_LAYER = ("per_layer_projection", "per_layer_model_projection")

CASES = {
    "gemma": decoder("gemma", {"head_dim": 32}),
    "gemma2": decoder("gemma2", GEMMA2),
    "gemma2-scaled": decoder(
        "gemma2", GEMMA2 | {"query_pre_attn_scalar": 12, "rope_parameters": LINEAR}
    ),
    "gemma3_text": decoder("gemma3_text", GEMMA3 | {"query_pre_attn_scalar": 48}),
    "gemma3_text-full": decoder(
        "gemma3_text",
        GEMMA3
        | {
            "layer_types": [FULL] * 4,
            "max_position_embeddings": 256,
            "rope_parameters": {FULL: YARN, SLIDING: PLAIN},
            "final_logit_softcapping": 3.0,
            "tie_word_embeddings": False,
        },
    ),
    "gemma3": Case(
        "gemma3",
        {
            "text_config": SIZES | TOKENS | GEMMA3,
            "vision_config": SIGLIP,
            "image_token_index": 639,
            "mm_tokens_per_image": 4,
        },
        auto="AutoModelForImageTextToText",
        write_tokenizer=with_images(GEMMA_IMAGES),
        replicated=GEMMA3_PARTS,
    ),
    "gemma4_text-experts": decoder(
        "gemma4_text",
        GEMMA4
        | KEYS_AS_VALUES
        | EXPERTS
        | {"rope_parameters": {FULL: PROPORTIONAL, SLIDING: PLAIN}, "tie_word_embeddings": False},
    ),
    "gemma4": Case(
        "gemma4",
        {
            "text_config": SIZES | TOKENS | GEMMA4 | SHARING,
            "vision_config": TOWER
            | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 16},
            "audio_config": {
                "hidden_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 2,
                "output_proj_dims": 32,
            },
        },
        auto="AutoModelForImageTextToText",
        remarks=GEMMA4_PARTS,
        replicated=GEMMA4_PARTS + PER_LAYER,
    ),
    "gemma4_unified": Case(
        "gemma4_unified",
        {
            "text_config": SIZES
            | TOKENS
            | GEMMA4
            | KEYS_AS_VALUES
            | {"model_type": "gemma4_unified_text"}
        },
        auto="AutoModelForImageTextToText",
    ),
}
