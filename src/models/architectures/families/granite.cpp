#include <cmath>

#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

constexpr Family granite{
    .title = "Granite 3",
    .model_types = "granite",
    .class_name = "GraniteForCausalLM",
    .gguf = "granite",
    .like = &llama,
    .defaults = R"({"embedding_multiplier": 1, "logits_scaling": 1, "residual_multiplier": 1,
        "attention_multiplier": 1})",
    .reals =
        "embedding_multiplier=embedding_scale logits_scaling=logit_scale "
        "residual_multiplier=residual_scale attention_multiplier=attention.scale",
    .from_gguf =
        [](GgufImport& in) {
          llama.from_gguf(in);
          // llama.cpp takes this key as the switch for RoPE, which Transformers always applies.
          if (const char* key = "rope.scaling.finetuned"; in.keys.has(key)) {
            if (!in.keys.flag(key)) in.keys.reject(key, "true, as Transformers' Granite has RoPE");
            in.settled.emplace_back(key);
          }
          in.config.emplace("attention_multiplier",
                            1 / std::sqrt(in.config["head_dim"].get<double>()));
        },
};

constexpr Family granite_moe{
    .title = "Granite 3 MoE",
    .model_types = "granitemoe",
    .class_name = "GraniteMoeForCausalLM",
    .gguf = "granitemoe",
    .like = &granite,
    .defaults = R"({"num_local_experts": 8, "num_experts_per_tok": 2})",
    .counts = "num_local_experts=expert_count num_experts_per_tok=expert_used_count",
    .tensors =
        [](Layout& model) {
          const Need bias = bias_if(model.config, "attention_bias");
          const std::uint64_t count = model.config.size("num_local_experts");
          const std::uint64_t inner = model.inner;
          const std::string block = "block_sparse_moe.";
          const auto add_published = [&] {
            model.add(block + "router.layer", roles::router, {count, model.width});
            model
                .add(block + "input_linear", roles::expert_gate_and_up,
                     {count, 2 * inner, model.width})
                .change(split_into(1, {inner, inner}));
            model.add(block + "output_linear", roles::expert_down, {count, model.width, inner});
          };
          const auto add_renamed = [&] {
            model.add(block + "router", roles::router, {count, model.width});
            add_fused_experts(model, {count, inner, block + "experts"});
          };
          add_decoder(model, [&](std::uint64_t) {
            add_normed_attention(model, {.pairs_rotary = true, .bias = bias, .output_bias = bias});
            model.either({add_published, add_renamed});
          });
        },
};

}  // namespace tensorkeep::families
