from family_cases import SIZES, TOKENS, YARN, Case, decoder

LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 500.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.3, 1.6, 2.0, 2.5],
    "long_factor": [1.0, 2.0, 3.0, 5.0, 8.0, 13.0],
}
SHORT = {"max_position_embeddings": 256}
BIASES = {"attention_bias": True, "mlp_bias": True}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
FUSED = {"save_original_format": False}
MULTIPLIERS = {
    "embedding_multiplier": 12.0,
    "logits_scaling": 8.0,
    "residual_multiplier": 0.22,
    "attention_multiplier": 0.1,
}
# Its queries grow from position 16, which the prompts pass.
MINISTRAL = YARN | {
    "original_max_position_embeddings": 16,
    "factor": 16.0,
    "beta_fast": 2.0,
    "beta_slow": 0.25,
    "mscale": 1.0,
    "mscale_all_dim": 0.7,
    "llama_4_scaling_beta": 0.3,
}
PIXTRAL = {
    "model_type": "pixtral",
    "hidden_size": 32,
    "head_dim": 16,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
}

CASES = {
    "llama": decoder("llama"),
    "llama-tied-biases": decoder("llama", BIASES | {"tie_word_embeddings": True}),
    "llama-linear": decoder(
        "llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}}
    ),
    "llama3": decoder("llama", SHORT | {"rope_parameters": LLAMA3, "head_dim": 32}),
    "mistral": decoder("mistral", {"head_dim": 32}, remarks=("sliding_window",)),
    "ministral": decoder("ministral", {"head_dim": 32}, remarks=("sliding_window",)),
    "mixtral": decoder("mixtral", LOCAL_EXPERTS),
    "mixtral-fused": decoder("mixtral", LOCAL_EXPERTS, saving=FUSED),
    "ministral3": decoder("ministral3", SHORT | {"head_dim": 32, "rope_parameters": MINISTRAL}),
    "mistral3": Case(
        "mistral3",
        {
            "text_config": SIZES | TOKENS | {"model_type": "ministral3", "head_dim": 32},
            "vision_config": PIXTRAL,
        },
        auto="AutoModelForImageTextToText",
        remarks=("vision_tower", "multi_modal_projector"),
        replicated=("vision_tower", "multi_modal_projector"),
    ),
    "smollm3": decoder("smollm3"),
    "olmo2": decoder("olmo2", {"tie_word_embeddings": True}),
    "olmo3": decoder(
        "olmo3",
        SHORT
        | {
            "sliding_window": 8,
            "rope_parameters": {
                "full_attention": YARN | {"attention_factor": 1.5},
                "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
            },
        },
    ),
    "granite": decoder("granite", MULTIPLIERS | BIASES),
    "granitemoe": decoder("granitemoe", MULTIPLIERS | LOCAL_EXPERTS),
    "granitemoe-renamed": decoder("granitemoe", MULTIPLIERS | LOCAL_EXPERTS, saving=FUSED),
    "phi3": decoder("phi3"),
    "phi4-mini": decoder(
        "phi3",
        {
            "rope_parameters": LONGROPE,
            "max_position_embeddings": 2048,
            "original_max_position_embeddings": 512,
            "tie_word_embeddings": True,
        },
        remarks=("long_factor",),
    ),
    "qwen2": decoder("qwen2"),
    "qwen2-yarn": decoder("qwen2", SHORT | {"rope_parameters": YARN}),
    "qwen3": decoder("qwen3", {"head_dim": 32}),
    "qwen2_moe": decoder("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 128}),
    "qwen3_moe": decoder("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "head_dim": 32}),
    "qwen3_moe-fused": decoder("qwen3_moe", EXPERTS | {"norm_topk_prob": True}, saving=FUSED),
    "gpt2": Case(
        "gpt2",
        TOKENS | {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_inner": 96},
        replicated=("wpe",),
    ),
    "bloom": Case("bloom", TOKENS | {"hidden_size": 64, "n_head": 4}, has_gguf=False),
    "stablelm": decoder("stablelm", has_gguf=False),
    "starcoder2": decoder("starcoder2", has_gguf=False),
}
