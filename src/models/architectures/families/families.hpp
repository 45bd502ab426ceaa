#pragma once

#include "models/architectures/family.hpp"

// To add a family: write its file in this folder, and list it here and in table.cpp.
namespace tensorkeep::families {

extern const Family llama, smollm3, olmo2, olmo3, granite, granite_moe, phi3;
extern const Family mistral, mixtral, ministral3, mistral3;

extern const Family gemma, gemma2, gemma3_text, gemma3, gemma4_text, gemma4_unified_text, gemma4;

extern const Family qwen2, qwen3, qwen2_moe, qwen3_moe;

extern const Family qwen3_next, qwen3_5_text, qwen3_5, qwen3_5_moe_text, qwen3_5_moe;

extern const Family qwen2_5_vl, qwen2_5_vl_text, qwen3_vl, qwen3_vl_text, qwen3_vl_moe,
    qwen3_vl_moe_text;
/// Vision projectors, which are not in the table.
extern const Family gemma3_vision, qwen2_5_vision, qwen3_vision, qwen3_5_vision;

extern const Family llama4_text, llama4, gpt_oss;

extern const Family deepseek_v2, deepseek_v3, glm, glm4, glm4_moe;

extern const Family bert, roberta, xlm_roberta, t5, t5_encoder;

extern const Family gpt2, bloom, stablelm, starcoder2;

/// Whether a layer of a Qwen mixture has a feed-forward layer in the place of experts.
bool is_dense_qwen_layer(const Settings& config, std::uint64_t layer);
/// The router and the experts of a layer, or its feed-forward layer if the config makes it dense.
void add_qwen_experts(Layout& model, std::uint64_t layer, bool has_shared_expert);

}  // namespace tensorkeep::families
