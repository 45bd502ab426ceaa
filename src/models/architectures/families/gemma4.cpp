#include <cmath>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"
#include "models/architectures/families/gemma.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::families {

namespace {

struct Gemma4Layer {
  bool slides;
  /// It attends to the keys and values of an earlier layer.
  bool shares_kv;
  std::uint64_t head;
  std::uint64_t kv_heads;
  std::uint64_t inner;
};

/// Newer configs list the layers whose heads differ, and older ones describe the full layers'.
void set_gemma4_heads(Settings& config, std::vector<Gemma4Layer>& layers) {
  if (!config.has("per_layer_config")) {
    for (Gemma4Layer& layer : layers) {
      if (layer.slides) continue;
      layer.head = config.size("global_head_dim");
      if (config.flag("attention_k_eq_v") && config.has("num_global_key_value_heads"))
        layer.kv_heads = config.size("num_global_key_value_heads");
    }
    return;
  }
  Settings& listed = config.inner("per_layer_config");
  for (const auto& [key, given] : config.value("per_layer_config").items()) {
    const std::optional<std::uint64_t> number = parse_count(key);
    if (!number || *number >= layers.size())
      config.reject("per_layer_config", "an object whose keys are numbers of layers");
    const Settings& own = listed.inner(key);
    if (own.has("head_dim")) layers[*number].head = own.size("head_dim");
    if (own.has("num_key_value_heads")) layers[*number].kv_heads = own.size("num_key_value_heads");
  }
}

std::vector<Gemma4Layer> gemma4_layers(const Layout& model) {
  std::vector<bool> sliding = layers_of_type(model, "sliding_attention", 6);
  sliding.back() = false;  // As in Transformers, whatever the config says.
  const std::uint64_t shared = model.config.count("num_kv_shared_layers");
  if (shared > model.layers) model.config.reject("num_kv_shared_layers", "at most all the layers");
  const bool widens = model.config.flag("use_double_wide_mlp");
  std::vector<Gemma4Layer> layers;
  for (std::uint64_t layer = 0; layer < model.layers; ++layer) {
    const bool shares_kv = layer >= model.layers - shared;
    layers.push_back({sliding[layer], shares_kv, model.head, model.kv_heads,
                      shares_kv && widens ? 2 * model.inner : model.inner});
  }
  set_gemma4_heads(model.config, layers);
  return layers;
}

void add_gemma4_attention(Layout& model, const Gemma4Layer& layer) {
  std::deque<Module>& modules = model.modules();
  const auto before = static_cast<std::ptrdiff_t>(modules.size());
  add_attention(model, {.has_head_norms = true, .kv_heads = layer.kv_heads, .head = layer.head});
  if (!layer.slides && model.config.flag("attention_k_eq_v"))
    modules.erase(std::ranges::find(modules.begin() + before, modules.end(), "self_attn.v_proj",
                                    &Module::name));
  if (!layer.shares_kv) return;
  // The published checkpoints have these, though nothing computes with them.
  for (auto module = modules.begin() + before; module != modules.end(); ++module) {
    if (Words("k_proj v_proj k_norm").has_end_of(module->name)) module->optional();
  }
}

/// They run beside the feed-forward layer.
void add_gemma4_experts(Layout& model) {
  Settings& config = model.config;
  config.fill("moe_intermediate_size", config.value("expert_intermediate_size"));
  const Experts experts{config.size("num_experts"), config.size("moe_intermediate_size"),
                        "experts"};
  model.add("router.proj", roles::router, {experts.count, model.width});
  model.add("router.scale", roles::router, {model.width}).bare().in_gguf_ends(".scale");
  // The router applies it, so each rank has it whole.
  model.add("router.per_expert_scale", {"ffn_down_exps"}, {experts.count})
      .bare()
      .in_gguf_ends(".scale");
  // Published files, and so their importance matrices, have the gate and the rest as one tensor.
  model.either({[&] { add_fused_experts(model, experts, false, true); },
                [&] { add_fused_experts(model, experts); },
                [&] { add_single_experts(model, experts); }});
  model.add("post_feedforward_layernorm_1", {"post_ffw_norm_1"}, {model.width});
  model.add("pre_feedforward_layernorm_2", {"pre_ffw_norm_2"}, {model.width});
  model.add("post_feedforward_layernorm_2", {"post_ffw_norm_2"}, {model.width});
}

void add_gemma4(Layout& model) {
  const std::vector<Gemma4Layer> layers = gemma4_layers(model);
  // Each layer has an embedding of the tokens of its own, of this size.
  const std::uint64_t own_width = model.config.count_or("hidden_size_per_layer_input", 0);
  add_decoder(model, [&](std::uint64_t layer) {
    add_gemma_norms(model);
    add_gemma4_attention(model, layers[layer]);
    add_feed_forward(model, layers[layer].inner);
    if (model.config.flag("enable_moe_block")) add_gemma4_experts(model);
    model.add("layer_scalar", {"layer_output_scale"}, {1}).bare();
    if (own_width == 0) return;
    model.add("per_layer_input_gate", {"inp_gate"}, {own_width, model.width});
    model.add("per_layer_projection", {"proj"}, {model.width, own_width});
    model.add("post_per_layer_input_norm", {"post_norm"}, {model.width});
  });
  if (own_width == 0) return;
  model.add("embed_tokens_per_layer",
            {.gguf_names = "per_layer_token_embd", .split = Split::vocabulary, .is_input = true},
            {model.config.size("vocab_size_per_layer_input"), model.layers * own_width});
  model.add("per_layer_model_projection", {.gguf_names = "per_layer_model_proj", .is_input = true},
            {model.layers * own_width, model.width});
  model.add("per_layer_projection_norm", {.gguf_names = "per_layer_proj_norm", .is_input = true},
            {own_width});
}

/// Proportional RoPE turns only the fastest pairs of a head. llama.cpp divides each frequency by a
/// factor, and this one stops the others.
constexpr float gemma4_stopped = 1e30F;
constexpr std::uint64_t gemma4_max_head = 65536;

void export_proportional_rope(GgufExport& out, std::uint64_t head) {
  const Settings& rope = rope_of(out.config);
  const bool is_proportional = rope.text("rope_type") == "proportional";
  out.require(is_proportional || rope.text("rope_type") == "default", "rope_type",
              "default and proportional", &rope);
  const double share = rope.number("partial_rotary_factor");
  out.require(share == 1 || (is_proportional && share >= 0 && share < 1), "partial_rotary_factor",
              "1, or less with proportional RoPE", &rope);
  const double factor = is_proportional ? rope.number_or("factor", 1) : 1;
  if (factor <= 0) rope.reject("factor", "more than 0");
  if (rope.number("rope_theta") <= 0) rope.reject("rope_theta", "more than 0");
  out.keys["rope.freq_base"] = rope.number("rope_theta");

  std::vector<float> factors(head / 2, gemma4_stopped);
  std::fill_n(factors.begin(), static_cast<std::size_t>(share * static_cast<double>(head) / 2),
              static_cast<float>(factor));
  out.tensors.add("rope_freqs.weight", float_tensor(factors));
}

EditableJson import_proportional_rope(const GgufImport& in) {
  const std::uint64_t pairs = in.keys.size("attention.key_length") / 2;
  const Tensor* stored = in.tensors.find("rope_freqs.weight");
  if (stored == nullptr || stored->shape() != Shape{pairs} || pairs == 0 ||
      pairs > gemma4_max_head) {
    throw Error(ErrorCode::corrupt, "there must be one factor for each pair of a head")
        .in_tensor("rope_freqs.weight");
  }
  const std::vector<double> factors = cast(*stored, DType::f64).values<double>();
  const auto turning =
      std::ranges::count_if(factors, [](double factor) { return factor < gemma4_stopped / 2; });
  EditableJson rope{
      {"rope_type", "proportional"},
      {"rope_theta", in.keys.number_or("rope.freq_base", 10000)},
      {"partial_rotary_factor", static_cast<double>(turning) / static_cast<double>(pairs)}};
  if (turning > 0 && factors[0] != 1) rope["factor"] = factors[0];
  return rope;
}

/// One value if all the layers have the same, and otherwise a list.
EditableJson by_gemma4_layer(const std::vector<Gemma4Layer>& layers,
                             std::uint64_t Gemma4Layer::* size) {
  std::vector<std::uint64_t> sizes(layers.size());
  std::ranges::transform(layers, sizes.begin(), size);
  return std::ranges::min(sizes) == std::ranges::max(sizes) ? EditableJson(sizes[0])
                                                            : EditableJson(sizes);
}

void export_gemma4_attention(GgufExport& out, const std::vector<Gemma4Layer>& layers) {
  const auto sliding = std::ranges::find(layers, true, &Gemma4Layer::slides);
  out.require(sliding != layers.end(), "layer_types", "only models with sliding layers");
  const std::uint64_t shared = out.config.count("num_kv_shared_layers");
  const std::uint64_t own = layers.size() - shared;
  out.require(shared == 0 || (own >= 2 && layers[own - 2].slides && !layers[own - 1].slides),
              "num_kv_shared_layers", "sharing only after a sliding layer and then a full one");
  out.keys["attention.shared_kv_layers"] = shared;
  out.keys["attention.sliding_window"] = out.config.size("sliding_window");
  out.keys["attention.head_count_kv"] = by_gemma4_layer(layers, &Gemma4Layer::kv_heads);

  const bool is_listed = out.config.has("per_layer_config");
  for (const Gemma4Layer& layer : layers) {
    out.keys["attention.sliding_window_pattern"].push_back(layer.slides);
    const auto key = [&](const char* of_sliding, const char* of_full) {
      return is_listed ? "per_layer_config" : layer.slides ? of_sliding : of_full;
    };
    out.require(layer.head == (layer.slides ? *sliding : layers.back()).head &&
                    layer.head % 2 == 0 && layer.head <= gemma4_max_head,
                key("head_dim", "global_head_dim"), "one even size of head for each type of layer");
    out.require(out.model.heads % layer.kv_heads == 0,
                key("num_key_value_heads", "num_global_key_value_heads"),
                "a number of KV heads that divides the heads");
  }
  for (const std::string key :
       {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
    out.keys[key] = layers.back().head;
    out.keys[key + "_swa"] = sliding->head;
  }
}

void export_gemma4(GgufExport& out) {
  const std::vector<Gemma4Layer> layers = gemma4_layers(out.model);
  export_gemma4_attention(out, layers);
  export_proportional_rope(out, layers.back().head);
  export_sliding_rope(out);
  export_final_cap(out);
  out.keys["feed_forward_length"] = by_gemma4_layer(layers, &Gemma4Layer::inner);

  const std::uint64_t own_width = out.config.count_or("hidden_size_per_layer_input", 0);
  out.keys["embedding_length_per_layer_input"] = own_width;
  out.require(
      own_width == 0 || out.config.size("vocab_size_per_layer_input") == out.model.vocabulary,
      "vocab_size_per_layer_input", "only the same as vocab_size");
  if (!out.config.flag("enable_moe_block")) return;
  out.keys["expert_count"] = out.config.size("num_experts");
  out.keys["expert_used_count"] = out.config.size("top_k_experts");
  out.keys["expert_feed_forward_length"] = out.config.size("moe_intermediate_size");
}

void import_gemma4(GgufImport& in) {
  EditableJson& config = in.config;
  const EditableJson types =
      import_layer_types(in, "attention.sliding_window_pattern", "sliding_attention", 6);
  const auto first_of = [&](const char* type) {
    const auto found = std::find(types.begin(), types.end(), type);
    if (found == types.end() || types.back() != "full_attention")
      in.keys.reject("attention.sliding_window_pattern", "set for some layers, but not the last");
    return static_cast<std::size_t>(found - types.begin());
  };
  const auto in_layer = [&](const char* key, std::size_t layer) {
    if (!in.keys.value(key).is_array()) return in.keys.size(key);
    const std::vector<std::uint64_t> sizes = in.keys.counts(key);
    if (sizes.size() != types.size()) in.keys.reject(key, "a size for each layer");
    return sizes[layer];
  };
  const std::size_t full = first_of("full_attention");
  config["layer_types"] = types;
  config["sliding_window"] = in.keys.size("attention.sliding_window");
  config["head_dim"] = in.keys.size("attention.key_length_swa");
  config["global_head_dim"] = in.keys.size("attention.key_length");
  config["num_key_value_heads"] =
      in_layer("attention.head_count_kv", first_of("sliding_attention"));
  config["num_global_key_value_heads"] = in_layer("attention.head_count_kv", full);
  config["attention_k_eq_v"] = !in.has_tensor(numbered("blk.{}.attn_v.weight", full));
  config["num_kv_shared_layers"] = in.keys.count_or("attention.shared_kv_layers", 0);
  config["rope_parameters"] = import_sliding_rope(in, import_proportional_rope(in));
  config["intermediate_size"] = in_layer("feed_forward_length", 0);
  config["use_double_wide_mlp"] =
      in_layer("feed_forward_length", types.size() - 1) != in_layer("feed_forward_length", 0);
  config["hidden_size_per_layer_input"] = in.keys.count("embedding_length_per_layer_input");
  config["vocab_size_per_layer_input"] = Settings(config).size("vocab_size");
  import_final_cap(in, 30);

  if (!in.has_tensor("blk.0.ffn_gate_inp.weight")) return;
  config["enable_moe_block"] = true;
  config["num_experts"] = in.keys.size("expert_count");
  config["top_k_experts"] = in.keys.size("expert_used_count");
  config["moe_intermediate_size"] = in.keys.size("expert_feed_forward_length");
}

}  // namespace

constexpr Family gemma4_text{
    .title = "Gemma 4, text only",
    .model_types = "gemma4_text",
    .class_name = "Gemma4ForCausalLM",
    .gguf = "gemma4",
    .like = &gemma3_text,
    .defaults = R"({"vocab_size": 262144, "num_hidden_layers": 30, "sliding_window": 512,
        "global_head_dim": 512, "num_kv_shared_layers": 0, "hidden_size_per_layer_input": 256,
        "vocab_size_per_layer_input": 262144, "rope_parameters": {
          "sliding_attention": {"rope_type": "default", "rope_theta": 10000},
          "full_attention": {"rope_type": "proportional", "rope_theta": 1e6,
            "partial_rotary_factor": 0.25}}})",
    .fixed = R"({"use_bidirectional_attention": [null, "vision"]})",
    // Each is read wherever Transformers would use it.
    .harmless =
        "global_head_dim num_global_key_value_heads vocab_size_per_layer_input num_experts "
        "top_k_experts moe_intermediate_size expert_intermediate_size",
    .tensors = add_gemma4,
    .to_gguf = export_gemma4,
    .from_gguf = import_gemma4,
};

constexpr Family gemma4_unified_text{
    .title = "Gemma 4 Unified, text only",
    .model_types = "gemma4_unified_text",
    .gguf = "gemma4",
    .like = &gemma4_text,
    .caveat = "It comes back from GGUF as `gemma4_text`",
    .defaults = R"({"max_position_embeddings": 262144, "sliding_window": 1024,
        "hidden_size_per_layer_input": 0})",
};

constexpr Family gemma4{
    .title = "Gemma 4",
    .model_types = "gemma4 gemma4_unified",
    .caveat = "GGUF gets the text model only",
    .defaults = R"({"tie_word_embeddings": true})",
    .harmless =
        "vision_config audio_config vision_soft_tokens_per_image image_token_id video_token_id "
        "audio_token_id boi_token_id eoi_token_id boa_token_id eoa_token_id eoa_token_index",
    .tensors =
        [](Layout& model) {
          for (const char* start : {"vision_tower.", "vision_embedder.", "embed_vision."})
            model.apart({start, "no vision projector is written for this architecture", true});
          for (const char* start : {"audio_tower.", "embed_audio."})
            model.apart({start, "no audio projector is written for this architecture", true});
        },
    .wraps = "gemma4_text",
};

}  // namespace tensorkeep::families
