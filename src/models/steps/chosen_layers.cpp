#include "models/steps/chosen_layers.hpp"

#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/schemes/float_modules.hpp"

namespace tensorkeep {
namespace {

constexpr auto usually_fused =
    std::to_array<Words>({"q_proj k_proj v_proj", "query key value", "q k v", "wq wk wv",
                          "to_q to_k to_v", "add_q_proj add_k_proj add_v_proj", "gate_proj up_proj",
                          "w1 w3", "wi_0 wi_1", "q_a_proj kv_a_proj_with_mqa",
                          "wq_a wkv_a_with_mqa", "in_proj_qkv in_proj_z", "in_proj_b in_proj_a"});

struct UnusualHead {
  std::string_view module;
  Words model_types;
};

// Not listed are those, as BERT's, inside a module that is exempt as a whole.
constexpr auto unusual_heads = std::to_array<UnusualHead>({
    {"proj_out", "canary cohere_asr cohere_asr_v2 moonshine moonshine_streaming whisper"},
    {"decoder", "modernbert modernbert-decoder"},
    {"generator_lm_head", "convbert electra"},
    {"pred_layer.proj", "flaubert xlm"},
    {"lm_head.out_proj", "t5gemma t5gemma2"},
    {"output_projection", "biogpt trocr"},
    {"decoder.output_projection", "fsmt"},
    {"vocab_projector", "distilbert"},
    {"lm_loss", "xlnet"},
    {"embed_out", "gpt_neox gpt_neox_japanese"},
});

bool is_embedding(std::string_view module) {
  const std::string_view own = split_module(module).second;
  return own.starts_with("embed_tokens") || own.ends_with("embedding") ||
         own.ends_with("embeddings") ||
         Words("wte wpe shared embed embed_in embed_positions relative_attention_bias")
             .contains(own);
}

}  // namespace

bool NamedWeights::has(const std::vector<std::string>& names, bool is_linear) {
  bool is_named = false;
  for (const std::string& name : names) {
    for (const std::size_t position : globs_.matches(name)) {
      is_named = true;
      if (is_linear) used_[position] = true;
    }
  }
  return is_named;
}

void NamedWeights::check_used() const {
  const auto unused = std::find(used_.begin(), used_.end(), false);
  if (unused == used_.end()) return;
  fail(ErrorCode::not_found,
       "--quantize-only {} matches no linear layer that can be quantized. A glob must match the "
       "whole name, as '*.mlp.*.weight' does",
       quote(globs_.globs()[static_cast<std::size_t>(unused - used_.begin())]));
}

std::optional<LinearLayer> guess_linear_layer(std::string_view model_type, std::string_view name,
                                              const Shape& shape, std::string& reason) {
  if (shape.size() < 2 || element_count(shape) == 0) return std::nullopt;
  const auto [module, leaf] = split_module(name);
  if (shape.size() > 2 || leaf != "weight" || module.empty()) {
    reason = "loaders take only quantized matrices whose names end in .weight";
  } else if (is_embedding(module) || module == "lm_head" || module == unusual_head_of(model_type)) {
    reason = "loaders take no quantized embedding, nor a head that may be tied to one";
  } else {
    return LinearLayer{has_inputs_first(model_type, name), !quant::experts_module(name).empty()};
  }
  return std::nullopt;
}

LinearLayers usual_linear_layers(std::string model_type) {
  return [type = std::move(model_type)](std::string_view name, const Shape& shape) {
    constexpr Words layers =
        "q_proj k_proj v_proj o_proj qkv_proj gate_proj up_proj gate_up_proj down_proj c_attn "
        "c_proj c_fc";
    const bool is_usual = layers.has_end_of(split_module(name).first) &&
                          !Words("vision visual audio").has_part_of(name);
    std::string reason;
    return is_usual ? guess_linear_layer(type, name, shape, reason) : std::nullopt;
  };
}

std::string_view unusual_head_of(std::string_view model_type) {
  for (const UnusualHead& head : unusual_heads) {
    if (head.model_types.contains(model_type)) return head.module;
  }
  return "";
}

std::string usual_fused_group(std::string_view name) {
  const auto [parent, layer] = split_module(split_module(name).first);
  for (std::size_t at = 0; at < usually_fused.size(); ++at) {
    if (usually_fused[at].contains(layer)) return fmt::format("{} {}", parent, at);
  }
  return "";
}

}  // namespace tensorkeep
