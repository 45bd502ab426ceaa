#include "models/architectures/families/gemma.hpp"

#include <cmath>

#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

constexpr const char* gemma_cap_key = "final_logit_softcapping";
constexpr const char* gemma_window_key = "attention.sliding_window";
/// Our own key, which llama.cpp ignores: the `query_pre_attn_scalar` that is folded into Gemma 2's
/// queries. An adapter that is merged into the file must be scaled as they are.
constexpr const char* gemma_folded_key = "attention.folded_query_scalar";
constexpr const char* gemma_period_key = "attention.sliding_window_pattern";

// llama.cpp knows the 27B models by their depth.
constexpr std::uint64_t gemma2_27b_layers = 46;
constexpr std::uint64_t gemma3_27b_layers = 62;

/// The `query_pre_attn_scalar` that llama.cpp computes with. No key sets it.
std::uint64_t assumed_query_scalar(const Settings& config, std::uint64_t layers_of_27b) {
  if (config.size("num_hidden_layers") != layers_of_27b) return config.size("head_dim");
  return config.size("hidden_size") / config.size("num_attention_heads");
}

void add_one_to_gemma_norms(Layout& model) {
  for (Module& module : model.modules()) {
    if (module.shape.size() == 1) module.change_weight(plus_one());
  }
}

void add_gemma2_or_3(Layout& model, bool has_head_norms, std::uint64_t layers_of_27b) {
  add_decoder(model, [&](std::uint64_t) {
    add_gemma_norms(model);
    add_attention(model, {.has_head_norms = has_head_norms});
    add_feed_forward(model, model.inner);
  });
  add_one_to_gemma_norms(model);

  // Where llama.cpp would scale the queries differently, their last weight makes up for it.
  const double scalar = model.config.number("query_pre_attn_scalar");
  if (scalar <= 0) model.config.reject("query_pre_attn_scalar", "more than 0");
  const auto assumed = static_cast<double>(assumed_query_scalar(model.config, layers_of_27b));
  if (scalar == assumed) return;
  for (Module& module : model.modules()) {
    if (module.name == (has_head_norms ? "self_attn.q_norm" : "self_attn.q_proj"))
      module.change_weight(multiplied(static_cast<float>(std::sqrt(assumed / scalar))));
  }
}

/// Returns whether any layer slides.
bool export_gemma_window(GgufExport& out, std::uint64_t usual_period) {
  const std::uint64_t period =
      period_of(layers_of_type(out.model, "sliding_attention", usual_period));
  out.require(period > 0, "layer_types", "full attention at regular intervals");
  out.config.ignore("sliding_window");
  if (period == 1) return false;
  out.keys[gemma_window_key] = out.config.size("sliding_window");
  out.keys[gemma_period_key] = period;
  return true;
}

void export_gemma2(GgufExport& out) {
  export_decoder(out);
  out.require(export_gemma_window(out, 2), "layer_types", "only models with sliding layers");
  for (const char* key : {"attn_logit_softcapping", gemma_cap_key}) {
    out.require(out.config.number_or(key, 0) > 0, key, "only a cap above 0");
    out.keys[key] = out.config.number(key);
  }
  const EditableJson& scalar = out.config.value("query_pre_attn_scalar");
  if (scalar != assumed_query_scalar(out.config, gemma2_27b_layers))
    out.keys[gemma_folded_key] = scalar;
}

void import_gemma2(GgufImport& in) {
  import_decoder(in);
  in.config["query_pre_attn_scalar"] = assumed_query_scalar(Settings(in.config), gemma2_27b_layers);
  if (in.keys.has(gemma_folded_key))
    in.config["query_pre_attn_scalar"] = in.keys.value(gemma_folded_key);
  in.config["sliding_window"] = in.keys.count_or(gemma_window_key, 4096);
  in.config["layer_types"] = import_layer_types(in, gemma_period_key, "sliding_attention", 2);
  in.config["attn_logit_softcapping"] = in.keys.number_or("attn_logit_softcapping", 50);
  import_final_cap(in, 30);
}

void export_gemma3(GgufExport& out) {
  export_decoder(out);
  export_sliding_rope(out);
  export_final_cap(out);
  if (!export_gemma_window(out, out.config.size("sliding_window_pattern"))) return;
  // llama.cpp would apply YaRN's factor for attention to the sliding layers too.
  const Settings& rope = rope_of(out.config);
  out.require(rope.text("rope_type") != "yarn", "rope_type", "YaRN only if no layer slides", &rope);
}

void import_gemma3(GgufImport& in) {
  in.config["rope_parameters"] = import_sliding_rope(in, import_rope(in, import_heads(in)));
  in.config["query_pre_attn_scalar"] = assumed_query_scalar(Settings(in.config), gemma3_27b_layers);
  const std::uint64_t window = in.keys.count_or(gemma_window_key, 0);
  EditableJson types = import_layer_types(in, gemma_period_key, "sliding_attention", 6);
  if (window == 0) std::fill(types.begin(), types.end(), "full_attention");
  if (window > 0) in.config["sliding_window"] = window;
  in.config["layer_types"] = std::move(types);
  in.settled.emplace_back(gemma_window_key);
  import_final_cap(in, 0);
}

}  // namespace

void add_gemma_norms(Layout& model) {
  model.add("input_layernorm", roles::attention_norm, {model.width});
  model.add("post_attention_layernorm", roles::post_attention_norm, {model.width});
  model.add("pre_feedforward_layernorm", roles::feed_forward_norm, {model.width});
  model.add("post_feedforward_layernorm", roles::post_feed_forward_norm, {model.width});
}

void export_sliding_rope(GgufExport& out) {
  const Settings& rope = rope_of(out.config, "sliding_attention");
  out.require(rope.text("rope_type") == "default", "rope_type", "no scaling there", &rope);
  out.require(rope.number("partial_rotary_factor") == 1, "partial_rotary_factor", "only 1", &rope);
  if (rope.number("rope_theta") <= 0) rope.reject("rope_theta", "more than 0");
  out.keys["rope.freq_base_swa"] = rope.number("rope_theta");
}

EditableJson import_sliding_rope(const GgufImport& in, const EditableJson& full) {
  const double base = in.keys.number_or("rope.freq_base_swa", 10000);
  return {{"full_attention", full},
          {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", base}}}};
}

void export_final_cap(GgufExport& out) {
  out.keys[gemma_cap_key] = out.config.number_or(gemma_cap_key, 0);
}

void import_final_cap(GgufImport& in, double absent) {
  const double cap = in.keys.number_or(gemma_cap_key, absent);
  in.config[gemma_cap_key] = cap == 0 ? EditableJson() : EditableJson(cap);
}

constexpr Family gemma{
    .title = "Gemma 1",
    .model_types = "gemma",
    .class_name = "GemmaForCausalLM",
    .gguf = "gemma",
    .like = &decoder,
    .defaults = R"({"vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576,
        "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 16,
        "head_dim": 256, "max_position_embeddings": 8192, "tie_word_embeddings": true})",
    // The first configs say "gelu", which Transformers takes for the approximation.
    .fixed = R"({"hidden_act": ["gelu_pytorch_tanh", "gelu_new", "gelu"],
        "hidden_activation": ["gelu_pytorch_tanh", "gelu_new"], "attention_bias": false,
        "use_bidirectional_attention": false})",
    .tied_head = TiedHead::required_to_be_tied,
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t) {
            add_normed_attention(model);
            add_feed_forward(model, model.inner);
          });
          add_one_to_gemma_norms(model);
        },
};

constexpr Family gemma2{
    .title = "Gemma 2",
    .model_types = "gemma2",
    .class_name = "Gemma2ForCausalLM",
    .gguf = "gemma2",
    .like = &gemma,
    .defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
    .fixed = R"({"hidden_act": {}})",
    // Transformers reads neither.
    .harmless = "hidden_act sliding_window_size",
    .tied_head = TiedHead::required_to_be_tied,
    .tensors = [](Layout& model) { add_gemma2_or_3(model, false, gemma2_27b_layers); },
    .to_gguf = export_gemma2,
    .from_gguf = import_gemma2,
};

constexpr Family gemma3_text{
    .title = "Gemma 3, text only",
    .model_types = "gemma3_text",
    .class_name = "Gemma3ForCausalLM",
    .gguf = "gemma3",
    .like = &gemma2,
    .caveat = "EmbeddingGemma cannot be written as GGUF",
    .defaults = R"({"vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6,
        "rope_local_base_freq": 10000, "sliding_window_pattern": 6,
        "attn_logit_softcapping": null, "final_logit_softcapping": null})",
    .fixed = R"({"attn_logit_softcapping": null})",
    .harmless = "_sliding_window_pattern",
    .tensors = [](Layout& model) { add_gemma2_or_3(model, true, gemma3_27b_layers); },
    .to_gguf = export_gemma3,
    .from_gguf = import_gemma3,
};

constexpr Family gemma3{
    .title = "Gemma 3",
    .model_types = "gemma3",
    .defaults = R"({"tie_word_embeddings": true})",
    .harmless =
        "vision_config mm_tokens_per_image image_token_index boi_token_index eoi_token_index "
        "image_token_id boi_token_id eoi_token_id",
    .tensors =
        [](Layout& model) {
          for (const char* start : {"vision_tower.", "multi_modal_projector."})
            model.apart({start, "the vision tower is no part of the text model's file", true});
        },
    .wraps = "gemma3_text",
    .projector = &gemma3_vision,
};

}  // namespace tensorkeep::families
