#include "models/architectures/decoder.hpp"

#include <fmt/format.h>

namespace tensorkeep::families {

constexpr Family transformer{
    .counts =
        "num_hidden_layers=block_count max_position_embeddings=context_length "
        "hidden_size=embedding_length intermediate_size=feed_forward_length "
        "num_attention_heads=attention.head_count",
};

constexpr Family decoder{
    .like = &transformer,
    .defaults = R"({"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "vocab_size": 32000, "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6})",
    .fixed = R"({"hidden_act": ["silu", "swish"]})",
    .harmless = "attention_bias mlp_bias",
    .counts =
        "vocab_size=vocab_size num_key_value_heads=attention.head_count_kv "
        "head_dim=attention.key_length head_dim=attention.value_length",
    .reals = "rms_norm_eps=attention.layer_norm_rms_epsilon",
    .to_gguf = [](GgufExport& out) { export_decoder(out); },
    .from_gguf = [](GgufImport& in) { import_decoder(in); },
};

void add_decoder(Layout& model, const std::function<void(std::uint64_t)>& add_layer) {
  model.add("embed_tokens", roles::embedding, {model.vocabulary, model.width});
  model.each_layer(add_layer);
  model.add("norm", roles::final_norm, {model.width});
  model.add("lm_head", roles::head, {model.vocabulary, model.width}).outside();
}

void add_attention(Layout& model, const Attention& attention) {
  const std::uint64_t kv_heads = attention.kv_heads > 0 ? attention.kv_heads : model.kv_heads;
  const std::uint64_t head = attention.head > 0 ? attention.head : model.head;
  const auto add = [&](const char* name, const Role& role, std::uint64_t heads) -> Module& {
    return model.add(name, role, {heads * head, model.width}).bias(attention.bias);
  };
  Module& query = add("self_attn.q_proj", roles::query, model.heads).heads(model.heads);
  Module& key =
      add("self_attn.k_proj", roles::key, kv_heads).kv_heads(kv_heads).in_plans_as("[kv]_proj");
  add("self_attn.v_proj", roles::value, kv_heads).kv_heads(kv_heads).in_plans_as("[kv]_proj");
  model.add("self_attn.o_proj", roles::attention_output, {model.width, model.heads * head})
      .heads(model.heads)
      .bias(attention.output_bias);
  if (attention.pairs_rotary) {
    query.change(rotary_pairs(model.heads, head));
    key.change(rotary_pairs(kv_heads, head));
  }
  if (!attention.has_head_norms) return;
  model.add("self_attn.q_norm", roles::query_norm, {head});
  model.add("self_attn.k_norm", roles::key_norm, {head});
}

void add_normed_attention(Layout& model, const Attention& attention) {
  model.add("input_layernorm", roles::attention_norm, {model.width});
  add_attention(model, attention);
  model.add("post_attention_layernorm", roles::feed_forward_norm, {model.width});
}

void add_feed_forward(Layout& model, std::uint64_t inner, Need bias, const std::string& name) {
  model.add(name + ".gate_proj", roles::gate, {inner, model.width}).bias(bias);
  model.add(name + ".up_proj", roles::up, {inner, model.width}).bias(bias);
  model.add(name + ".down_proj", roles::down, {model.width, inner}).bias(bias);
}

void add_shared_expert(Layout& model, std::uint64_t inner, const std::string& name) {
  model.add(name + ".gate_proj", roles::shared_gate, {inner, model.width});
  model.add(name + ".up_proj", roles::shared_up, {inner, model.width});
  model.add(name + ".down_proj", roles::shared_down, {model.width, inner});
}

void add_single_experts(Layout& model, const Experts& experts, const char* gate, const char* up,
                        const char* down) {
  const auto add = [&](const char* name, const Role& role, Shape shape) {
    model.add(experts.name + ".{}." + name, role, std::move(shape)).experts = experts.count;
  };
  add(gate, roles::expert_gate, {experts.inner, model.width});
  add(up, roles::expert_up, {experts.inner, model.width});
  add(down, roles::expert_down, {model.width, experts.inner});
}

void add_fused_experts(Layout& model, const Experts& experts, bool has_inputs_first,
                       bool stays_fused) {
  Module& gate_up = model.add(experts.name + ".gate_up_proj",
                              stays_fused ? roles::expert_gate_up : roles::expert_gate_and_up,
                              {experts.count, 2 * experts.inner, model.width});
  if (!stays_fused) gate_up.change(split_into(1, {experts.inner, experts.inner}));
  Module& down = model.add(experts.name + ".down_proj", roles::expert_down,
                           {experts.count, model.width, experts.inner});
  gate_up.bare().has_inputs_first = down.bare().has_inputs_first = has_inputs_first;
}

void add_experts(Layout& model, const Experts& experts) {
  model.either({[&] { add_single_experts(model, experts); },
                [&] { add_fused_experts(model, experts); },
                // Only an import takes this one, for a file whose converter kept them fused.
                [&] { add_fused_experts(model, experts, false, true); }});
}

Need bias_if(const Settings& config, const char* key) {
  return config.flag(key) ? Need::zero_if_absent : Need::optional;
}

std::vector<bool> layers_of_type(const Layout& model, const char* type, std::uint64_t period) {
  const std::vector<std::string> types = model.config.texts("layer_types");
  const auto is_known = [&](const std::string& each) {
    return each == type || each == "full_attention";
  };
  if (!types.empty() && (types.size() != model.layers || !std::ranges::all_of(types, is_known)))
    model.config.reject("layer_types", fmt::format("{} or full_attention for each layer", type));
  std::vector<bool> layers;
  layers.reserve(model.layers);
  for (std::uint64_t layer = 0; layer < model.layers; ++layer)
    layers.push_back(types.empty() ? period == 0 || (layer + 1) % period != 0
                                   : types[layer] == type);
  return layers;
}

std::uint64_t period_of(const std::vector<bool>& layers) {
  const auto period =
      static_cast<std::uint64_t>(std::find(layers.begin(), layers.end(), false) - layers.begin()) +
      1;
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    if (layers[layer] != ((layer + 1) % period != 0)) return 0;
  }
  return period;
}

EditableJson import_layer_types(GgufImport& in, const char* key, const char* type,
                                std::uint64_t usual_period) {
  const EditableJson& given = in.keys.value(key);
  const std::uint64_t layers = in.keys.size("block_count");
  if (layers > in.tensors.size()) in.keys.reject("block_count", "the number of the file's layers");
  if (given.is_array() && given.size() < layers) in.keys.reject(key, "a flag for each layer");
  const std::uint64_t period = given.is_array() ? 0 : in.keys.count_or(key, usual_period);
  in.settled.emplace_back(key);
  EditableJson types = EditableJson::array();
  for (std::uint64_t layer = 0; layer < layers; ++layer) {
    const bool is_of_type = given.is_array() ? given[layer] == true || given[layer] == 1
                                             : period == 0 || (layer + 1) % period != 0;
    types.push_back(is_of_type ? type : "full_attention");
  }
  return types;
}

void cut_context_to_window(GgufExport& out) {
  const std::vector<std::string> types = out.config.texts("layer_types");
  if (!types.empty() && std::ranges::count(types, "sliding_attention") == 0) return;
  const std::uint64_t window = out.config.count_or("sliding_window", 0);
  if (window == 0 || window >= out.config.size("max_position_embeddings")) return;
  out.keys["context_length"] = window;
  out.notes.push_back(
      {"sliding_window",
       fmt::format("llama.cpp does not slide it, so the context is set to its {} tokens", window)});
}

void export_decoder(GgufExport& out, const RopeSupport& support) {
  out.require(out.model.heads % out.model.kv_heads == 0, "num_key_value_heads",
              "a number that divides the heads");
  export_rope(out, rope_of(out.config), out.model.head, support);
}

std::uint64_t import_heads(GgufImport& in) {
  const std::uint64_t heads = in.keys.size("attention.head_count");
  in.config.emplace("num_key_value_heads", heads);
  in.config.emplace("head_dim", in.keys.size("embedding_length") / heads);
  return Settings(in.config).size("head_dim");
}

void import_decoder(GgufImport& in, const RopeSupport& support) {
  const std::uint64_t head = import_heads(in);
  in.config["rope_parameters"] = import_rope(in, head, support);
}

void require_even_heads(const GgufExport& out) {
  out.require(out.model.head * out.model.heads == out.model.width, "head_dim",
              "only the heads' share of hidden_size");
}

}  // namespace tensorkeep::families
