from family_cases import YARN, decoder

EXPERTS = {
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 2.5,
}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
    "max_position_embeddings": 256,
}
GROUPS = {"n_group": 4, "topk_group": 2, "num_experts_per_tok": 3}
WHOLE = ("q_a_proj", "kv_a_proj")


def yarn(scale):
    return {"rope_parameters": YARN | {"mscale": scale, "mscale_all_dim": scale}}


CASES = {
    "deepseek_v2": decoder("deepseek_v2", EXPERTS | LATENT, replicated=WHOLE),
    "deepseek_v2-lite": decoder(
        "deepseek_v2", EXPERTS | LATENT | yarn(0.707) | {"q_lora_rank": None}, replicated=WHOLE
    ),
    "deepseek_v3": decoder("deepseek_v3", EXPERTS | LATENT | GROUPS | yarn(1.0), replicated=WHOLE),
    "glm": decoder("glm", {"head_dim": 16}),
    "glm4": decoder("glm4", {"head_dim": 32}),
    "glm4_moe": decoder(
        "glm4_moe", EXPERTS | {"head_dim": 32, "use_qk_norm": True, "attention_bias": True}
    ),
    "glm4_moe-groups": decoder("glm4_moe", EXPERTS | GROUPS | {"norm_topk_prob": False}),
}
