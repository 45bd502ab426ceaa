#include "models/architectures/families/deepseek_moe.hpp"
#include "models/architectures/decoder.hpp"

namespace tensorkeep::families {

namespace {

constexpr Role router_bias{"exp_probs_b"};
constexpr const char* predicts_further =
    "these layers predict further tokens, which the model does without";

}  // namespace

constexpr Family deepseek_experts{
    .like = &transformer,
    .fixed = R"({"hidden_act": ["silu", "swish"], "moe_layer_freq": 1})",
    // The code that `auto_map` names is what Transformers has since taken in.
    .harmless = "attention_bias mlp_bias auto_map aux_loss_alpha seq_aux ep_size",
    .counts =
        "vocab_size=vocab_size first_k_dense_replace=leading_dense_block_count "
        "n_routed_experts=expert_count num_experts_per_tok=expert_used_count "
        "n_shared_experts=expert_shared_count "
        "moe_intermediate_size=expert_feed_forward_length",
    .reals =
        "rms_norm_eps=attention.layer_norm_rms_epsilon "
        "routed_scaling_factor=expert_weights_scale",
    .flags = "norm_topk_prob=expert_weights_norm",
};

void add_deepseek_experts(Layout& model, std::uint64_t layer, bool has_router_bias) {
  const Settings& config = model.config;
  if (layer < config.count("first_k_dense_replace")) return add_feed_forward(model, model.inner);
  const std::uint64_t count = config.size("n_routed_experts");
  const std::uint64_t inner = config.size("moe_intermediate_size");
  model.add("mlp.gate", roles::router, {count, model.width});
  if (has_router_bias)
    model.add("mlp.gate.e_score_correction_bias", router_bias, {count})
        .bare()
        .in_gguf_ends(".bias");
  add_experts(model, {count, inner});
  add_shared_expert(model, inner * config.size("n_shared_experts"), "mlp.shared_experts");
}

void add_prediction_layers(Layout& model) {
  const std::uint64_t count = std::max(model.config.count_or("num_nextn_predict_layers", 0),
                                       model.config.count_or("num_mtp_layers", 0));
  for (std::uint64_t layer = 0; layer < std::min(count, model.layers); ++layer)
    model.apart({numbered("layers.{}.", model.layers + layer), predicts_further});
}

void export_expert_groups(GgufExport& out) {
  const std::uint64_t groups = out.config.count_or("n_group", 1);
  const std::uint64_t chosen = out.config.count_or("topk_group", 1);
  const std::uint64_t experts = out.config.size("n_routed_experts");
  if (groups <= 1 || chosen >= groups) return;
  out.require(experts % groups == 0 && experts >= 2 * groups, "n_group",
              "groups of equal size, with two experts or more");
  out.keys["expert_group_count"] = groups;
  out.keys["expert_group_used_count"] = out.config.size("topk_group");
}

void import_deepseek_experts(GgufImport& in) {
  in.config.erase("moe_layer_freq");
  in.config.emplace("first_k_dense_replace", 0);
  in.config.emplace("routed_scaling_factor", 1.0);
  in.config["n_group"] = std::max<std::uint64_t>(1, in.keys.count_or("expert_group_count", 1));
  in.config["topk_group"] =
      std::max<std::uint64_t>(1, in.keys.count_or("expert_group_used_count", 1));
  in.config["num_nextn_predict_layers"] = 0;
  in.settled.insert(in.settled.end(), {"expert_group_count", "expert_group_used_count",
                                       "nextn_predict_layers", "block_count"});
  const std::uint64_t blocks = in.keys.size("block_count");
  const std::uint64_t further = in.keys.count_or("nextn_predict_layers", 0);
  if (further >= std::min<std::uint64_t>(blocks, in.tensors.size()))
    in.keys.reject("nextn_predict_layers", "less than the number of layers");
  in.config["num_hidden_layers"] = blocks - further;
  for (std::uint64_t layer = blocks - further; layer < blocks; ++layer)
    in.left_out.push_back({numbered("blk.{}.*", layer), predicts_further});
}

}  // namespace tensorkeep::families
