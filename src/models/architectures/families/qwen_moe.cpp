#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

bool is_dense_qwen_layer(const Settings& config, std::uint64_t layer) {
  return std::ranges::count(config.counts("mlp_only_layers"), layer) > 0 ||
         (layer + 1) % config.size("decoder_sparse_step") != 0;
}

void add_qwen_experts(Layout& model, std::uint64_t layer, bool has_shared_expert) {
  const Settings& config = model.config;
  if (is_dense_qwen_layer(config, layer)) return add_feed_forward(model, model.inner);
  const std::uint64_t count = config.size("num_experts");
  model.add("mlp.gate", roles::router, {count, model.width});
  add_experts(model, {count, config.size("moe_intermediate_size")});
  if (!has_shared_expert) return;
  add_shared_expert(model, config.size("shared_expert_intermediate_size"), "mlp.shared_expert");
  model.add("mlp.shared_expert_gate", roles::shared_router, {1, model.width});
}

constexpr Family qwen2_moe{
    .title = "Qwen2-MoE",
    .model_types = "qwen2_moe",
    .class_name = "Qwen2MoeForCausalLM",
    .gguf = "qwen2moe",
    .like = &qwen2,
    .defaults = R"({"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
        "num_attention_heads": 16, "num_experts": 60, "num_experts_per_tok": 4,
        "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
        "decoder_sparse_step": 1, "qkv_bias": true})",
    .fixed = R"({"norm_topk_prob": false, "decoder_sparse_step": 1, "mlp_only_layers": [[]]})",
    .counts =
        "num_experts=expert_count num_experts_per_tok=expert_used_count "
        "moe_intermediate_size=expert_feed_forward_length "
        "shared_expert_intermediate_size=expert_shared_feed_forward_length",
    .tied_head = TiedHead::copied,
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t layer) {
            add_normed_attention(model, {.bias = bias_if(model.config, "qkv_bias")});
            add_qwen_experts(model, layer, true);
          });
        },
};

constexpr Family qwen3_moe{
    .title = "Qwen3-MoE",
    .model_types = "qwen3_moe",
    .class_name = "Qwen3MoeForCausalLM",
    .gguf = "qwen3moe",
    .like = &qwen3,
    .aliases = "num_experts=num_local_experts",
    .defaults = R"({"hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
        "num_key_value_heads": 4, "head_dim": null, "num_experts": 128, "num_experts_per_tok": 8,
        "moe_intermediate_size": 768, "decoder_sparse_step": 1, "norm_topk_prob": false})",
    .fixed = R"({"norm_topk_prob": true, "decoder_sparse_step": 1, "mlp_only_layers": [[]]})",
    .counts =
        "num_experts=expert_count num_experts_per_tok=expert_used_count "
        "moe_intermediate_size=expert_feed_forward_length",
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t layer) {
            add_normed_attention(model, {.has_head_norms = true});
            add_qwen_experts(model, layer, false);
          });
        },
};

}  // namespace tensorkeep::families
