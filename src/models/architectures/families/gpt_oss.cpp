#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

constexpr Role attention_sinks{"attn_sinks", Split::outputs};
constexpr const char* gpt_oss_pattern_key = "attention.sliding_window_pattern";
/// Only the way back reads it. Older files lack it, and every published gpt-oss has it off.
constexpr const char* gpt_oss_truncate_key = "rope.scaling.yarn_truncate";

void add_gpt_oss_layer(Layout& model) {
  const Need bias = model.config.flag("attention_bias") ? Need::always : Need::never;
  model.add("input_layernorm", roles::attention_norm, {model.width});
  add_attention(model, {.bias = bias, .output_bias = bias});
  model.add("self_attn.sinks", attention_sinks, {model.heads}).bare().heads(model.heads);
  model.add("post_attention_layernorm", roles::post_attention_norm, {model.width});

  const std::uint64_t count = model.config.size("num_local_experts");
  const std::uint64_t inner = model.config.size("intermediate_size");
  model.add("mlp.router", roles::router, {count, model.width}).bias();
  const auto add = [&](const char* name, const Role& role, Shape shape) -> Module& {
    return model.add(name, role, std::move(shape)).bare().inputs_first().bias();
  };
  // The gate's rows and the others alternate.
  add("mlp.experts.gate_up_proj", roles::expert_gate_and_up, {count, 2 * inner, model.width})
      .change(split_into(1, {1, 1}, inner));
  add("mlp.experts.down_proj", roles::expert_down, {count, model.width, inner});
}

void export_gpt_oss(GgufExport& out) {
  if (out.config.value("rope_scaling").empty()) {
    out.config.fill("rope_parameters", {{"rope_type", "yarn"},
                                        {"factor", 32},
                                        {"truncate", false},
                                        {"original_max_position_embeddings", 4096}});
  }
  export_decoder(out);
  const Settings& rope = rope_of(out.config);
  if (rope.text("rope_type") == "yarn")
    out.keys[gpt_oss_truncate_key] = !rope.has("truncate") || rope.flag("truncate");

  out.require(out.config.flag("attention_bias"), "attention_bias", "only true");
  out.keys["attention.sliding_window"] = out.config.size("sliding_window");
  const std::uint64_t period = period_of(layers_of_type(out.model, "sliding_attention", 2));
  out.require(period > 1, "layer_types", "only runs of sliding layers, each before a full one");
  if (period != 2) out.keys[gpt_oss_pattern_key] = period;
}

void import_gpt_oss(GgufImport& in) {
  import_decoder(in);
  EditableJson& rope = in.config["rope_parameters"];
  if (rope["rope_type"] == "yarn") rope["truncate"] = in.keys.flag(gpt_oss_truncate_key);
  in.config["sliding_window"] = in.keys.size("attention.sliding_window");
  in.config["layer_types"] = import_layer_types(in, gpt_oss_pattern_key, "sliding_attention", 2);
}

}  // namespace

constexpr Family gpt_oss{
    .title = "gpt-oss",
    .model_types = "gpt_oss",
    .class_name = "GptOssForCausalLM",
    .gguf = "gpt-oss",
    .like = &decoder,
    .caveat = "MXFP4 experts stay MXFP4 in every GGUF type, and come back as floats",
    .defaults = R"({"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
        "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
        "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
        "rope_theta": 150000, "num_local_experts": 128, "num_experts_per_tok": 4,
        "sliding_window": 128, "attention_bias": true})",
    .fixed = R"({"swiglu_limit": 7.0, "swiglu_alpha": 1.702})",
    // OpenAI's own names for settings that the config has as well.
    .harmless = "experts_per_token initial_context_length",
    .counts =
        "intermediate_size=expert_feed_forward_length num_local_experts=expert_count "
        "num_experts_per_tok=expert_used_count",
    .tied_head = TiedHead::copied,
    .tensors =
        [](Layout& model) { add_decoder(model, [&](std::uint64_t) { add_gpt_oss_layer(model); }); },
    .to_gguf = export_gpt_oss,
    .from_gguf = import_gpt_oss,
};

}  // namespace tensorkeep::families
