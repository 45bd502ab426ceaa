#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

constexpr RopeSupport llama4_rope{.factors = true};

/// llama.cpp takes this number of experts to mean Maverick, which does not normalize Q and K.
constexpr std::uint64_t maverick_experts = 128;

bool has_llama4_experts(const Settings& config, std::uint64_t layer) {
  if (config.has("moe_layers")) return std::ranges::count(config.counts("moe_layers"), layer) > 0;
  return (layer + 1) % config.size("interleave_moe_layer_step") == 0;
}

void add_llama4_layer(Layout& model, std::uint64_t layer) {
  add_normed_attention(model);
  if (!has_llama4_experts(model.config, layer)) {
    return add_feed_forward(model, model.config.size("intermediate_size_mlp"), Need::never,
                            "feed_forward");
  }
  const Experts experts{model.config.size("num_local_experts"),
                        model.config.size("intermediate_size"), "feed_forward.experts"};
  model.add("feed_forward.router", roles::router, {experts.count, model.width});
  // Quantized checkpoints store them one by one.
  model.either({[&] { add_fused_experts(model, experts, true); },
                [&] { add_single_experts(model, experts); }});
  add_shared_expert(model, experts.inner, "feed_forward.shared_expert");
}

void export_llama4(GgufExport& out) {
  const Settings& config = out.config;
  export_decoder(out, llama4_rope);
  const std::uint64_t experts = config.count("num_local_experts");
  out.require(experts > 0, "num_local_experts", "only models with experts");
  out.require(config.flag("use_qk_norm") == (experts != maverick_experts), "use_qk_norm",
              "only false with 128 experts, and true with any other number");
  // Null turns these off.
  out.require(config.has("attention_chunk_size"), "attention_chunk_size", "only 8192");
  out.require(config.has("attn_temperature_tuning"), "attn_temperature_tuning", "only true");

  const std::uint64_t step = config.size("interleave_moe_layer_step");
  const std::vector<std::uint64_t> rotates = config.counts("no_rope_layers");
  out.require(config.count("no_rope_layer_interval") == 4 || !rotates.empty(),
              "no_rope_layer_interval", "only 4");
  const std::vector<bool> is_chunked = layers_of_type(out.model, "chunked_attention", 4);
  for (std::size_t layer = 0; layer < out.model.layers; ++layer) {
    const bool is_local = layer % 4 != 3;
    out.require(rotates.empty() || (layer < rotates.size() && (rotates[layer] != 0) == is_local),
                "no_rope_layers", "only every fourth layer without RoPE");
    out.require(is_chunked[layer] == is_local, "layer_types",
                "only full attention in every fourth layer");
    out.require(has_llama4_experts(config, layer) == ((layer + 1) % step == 0), "moe_layers",
                "only the layers that interleave_moe_layer_step gives");
  }
  out.keys["attention.rope_pattern"] = is_chunked;
}

}  // namespace

constexpr Family llama4_text{
    .title = "Llama 4, text only",
    .model_types = "llama4_text",
    .class_name = "Llama4ForCausalLM",
    .gguf = "llama4",
    .like = &decoder,
    .defaults = R"({"vocab_size": 202048, "hidden_size": 5120, "intermediate_size": 8192,
        "intermediate_size_mlp": 16384, "num_hidden_layers": 48, "num_attention_heads": 40,
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5, "rope_theta": 5e5, "num_local_experts": 16, "num_experts_per_tok": 1,
        "interleave_moe_layer_step": 1, "use_qk_norm": true, "no_rope_layer_interval": 4,
        "attention_chunk_size": 8192, "attn_temperature_tuning": true})",
    // The first configs have 4 for true.
    .fixed = R"({"attention_bias": false, "attention_chunk_size": 8192, "floor_scale": 8192,
        "attn_scale": 0.1, "attn_temperature_tuning": [true, 4]})",
    .harmless = "for_llm_compressor",
    .counts =
        "intermediate_size_mlp=feed_forward_length intermediate_size=expert_feed_forward_length "
        "num_local_experts=expert_count num_experts_per_tok=expert_used_count "
        "interleave_moe_layer_step=interleave_moe_layer_step",
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t layer) { add_llama4_layer(model, layer); });
        },
    .to_gguf = export_llama4,
    .from_gguf =
        [](GgufImport& in) {
          import_decoder(in, llama4_rope);
          in.config["intermediate_size"] = in.keys.size("expert_feed_forward_length");
          in.config["use_qk_norm"] = in.keys.size("expert_count") != maverick_experts;
          // A window of 0 stands for no chunks, and llama.cpp then leaves out RoPE elsewhere.
          if (in.keys.count_or("attention.sliding_window", 1) == 0)
            in.keys.reject("attention.sliding_window", "absent, as it is for Scout and Maverick");
        },
};

constexpr Family llama4{
    .title = "Llama 4",
    .model_types = "llama4",
    .caveat = "GGUF gets the text model only",
    .harmless = "vision_config boi_token_index eoi_token_index image_token_index",
    .tensors =
        [](Layout& model) {
          for (const char* start : {"vision_model.", "multi_modal_projector."})
            model.apart({start, "no vision projector is written for this architecture", true});
        },
    .wraps = "llama4_text",
};

}  // namespace tensorkeep::families
