#include <fmt/format.h>

#include <cmath>

#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

// Qwen3-Next and Qwen3.5: most layers have a gated delta net in the place of attention.
namespace tensorkeep::families {
namespace hybrid {
namespace {

constexpr Role grouped_inputs{"attn_qkv attn_gate", Split::outputs, true};
constexpr Role unsplit_inputs{"ssm_in", Split::outputs, true};
constexpr Role inputs{"attn_qkv", Split::outputs, true, "qkvz"};
constexpr Role output_gate{"attn_gate", Split::outputs, true, "qkvz"};
// These steer the state, and have a row or two for each head. They stay in floats.
constexpr Role beta_and_alpha{"ssm_ba", Split::outputs};
constexpr Role beta{"ssm_beta", Split::outputs};
constexpr Role alpha{"ssm_alpha", Split::outputs};
constexpr Role convolution{"ssm_conv1d", Split::outputs};
constexpr Role time_step{"ssm_dt", Split::outputs};
constexpr Role decay{"ssm_a", Split::outputs};
constexpr Role state_norm{"ssm_norm"};
constexpr Role output{"ssm_out", Split::inputs, true};

constexpr RopeSupport rope_support{.partial = true};
constexpr const char* linear = "linear_attention";
constexpr const char* interval_key = "full_attention_interval";
constexpr const char* sections_key = "rope.dimension_sections";
constexpr const char* predicts = "it predicts further tokens, and the model runs without it";

/// A rank takes whole key heads, each with the value heads that it serves.
struct DeltaNet {
  explicit DeltaNet(const Settings& config)
      : key_heads(config.size("linear_num_key_heads")),
        value_heads(config.size("linear_num_value_heads")),
        key_head(config.size("linear_key_head_dim")),
        value_head(config.size("linear_value_head_dim")),
        kernel(config.size("linear_conv_kernel_dim")) {
    if (value_heads % key_heads != 0)
      config.reject("linear_num_value_heads", "a multiple of linear_num_key_heads");
  }

  std::uint64_t keys() const { return key_heads * key_head; }
  std::uint64_t values() const { return value_heads * value_head; }
  /// The queries, the keys and the values.
  std::uint64_t channels() const { return 2 * keys() + values(); }
  std::vector<Stretch> stretches() const {
    return {{keys(), key_heads}, {keys(), key_heads}, {values(), key_heads}};
  }

  std::uint64_t key_heads;
  std::uint64_t value_heads;
  std::uint64_t key_head;
  std::uint64_t value_head;
  std::uint64_t kernel;
};

/// Qwen3-Next stores each key head's query, key, values and gates side by side.
void add_grouped_inputs(Layout& model, const DeltaNet& net) {
  const auto add = [&](const Role& role) -> Module& {
    return model.add("linear_attn.in_proj_qkvz", role, {net.channels() + net.values(), model.width})
        .heads(net.key_heads);
  };
  const std::uint64_t share = net.values() / net.key_heads;
  const Change cut = split_into(0, {net.key_head, net.key_head, share, share}, net.key_heads);
  model.either({[&] { add(grouped_inputs).change(cut).change(joined(0, 3)); },
                // Only an import takes this one, for the first files of llama.cpp's converter.
                [&] { add(unsplit_inputs); }});
  model.add("linear_attn.in_proj_ba", beta_and_alpha, {2 * net.value_heads, model.width})
      .heads(net.key_heads);
}

void add_delta_net(Layout& model, bool is_next) {
  const DeltaNet net(model.config);
  // For Qwen3.5, llama.cpp wants the first value head of each key head, then the second, and so on.
  const auto add = [&](const char* name, const Role& role, Shape shape,
                       std::uint64_t start = 0) -> Module& {
    const std::size_t axis = role.split == Split::inputs ? 1 : 0;
    const Shape sizes{net.key_heads, net.value_heads / net.key_heads,
                      (shape[axis] - start) / net.value_heads};
    Module& module = model.add(fmt::format("linear_attn.{}", name), role, std::move(shape));
    if (!is_next && sizes[1] > 1) module.change(regrouped(axis, sizes, {1, 0, 2}, start));
    return start > 0 ? module.made_of(net.stretches()) : module.heads(net.key_heads);
  };
  if (is_next) {
    add_grouped_inputs(model, net);
  } else {
    add("in_proj_qkv", inputs, {net.channels(), model.width}, 2 * net.keys());
    add("in_proj_z", output_gate, {net.values(), model.width});
    add("in_proj_b", beta, {net.value_heads, model.width});
    add("in_proj_a", alpha, {net.value_heads, model.width});
  }
  add("conv1d", convolution, {net.channels(), 1, net.kernel}, 2 * net.keys())
      .change(reshaped({net.channels(), net.kernel}));
  add("dt_bias", time_step, {net.value_heads}).bare().in_gguf_ends(".bias");
  add("A_log", decay, {net.value_heads})
      .bare()
      .in_gguf_ends("")
      .change(mapped([](float value) { return static_cast<float>(-std::exp(double{value})); },
                     [](float value) { return static_cast<float>(std::log(-double{value})); }));
  model.add("linear_attn.norm", state_norm, {net.value_head});
  add("out_proj", output, {model.width, net.values()});
}

std::vector<bool> linear_layers(const Layout& model) {
  return layers_of_type(model, linear, model.config.size(interval_key));
}

void add_model(Layout& model, bool is_next, bool has_experts) {
  const std::vector<bool> is_linear = linear_layers(model);
  add_decoder(model, [&](std::uint64_t layer) {
    model.add("input_layernorm", roles::attention_norm, {model.width});
    if (is_linear[layer]) {
      add_delta_net(model, is_next);
    } else {
      add_attention(model, {.has_head_norms = true});
    }
    model.add("post_attention_layernorm", roles::post_attention_norm, {model.width});
    if (has_experts) return add_qwen_experts(model, layer, true);
    add_feed_forward(model, model.inner);
  });
  for (Module& module : model.modules()) {
    // Each head's query is followed by the gate of its output.
    if (module.name == "self_attn.q_proj") module.shape[0] *= 2;
    if (module.name.ends_with("norm") && module.name != "linear_attn.norm")
      module.change(plus_one());
  }
  model.apart({"mtp.", predicts});
}

void export_model(GgufExport& out) {
  export_decoder(out, rope_support);
  const DeltaNet net(out.config);
  out.require(net.value_head == net.key_head, "linear_value_head_dim", "only linear_key_head_dim");
  out.keys["ssm.inner_size"] = net.values();
  const std::uint64_t interval = period_of(linear_layers(out.model));
  out.require(interval != 0, "layer_types", "only full attention at even intervals");
  out.keys[interval_key] = interval;
}

void import_model(GgufImport& in) {
  import_decoder(in, rope_support);
  const char* by_layer = "attention.recurrent_layers";
  EditableJson types =
      import_layer_types(in, in.keys.has(by_layer) ? by_layer : interval_key, linear, 4);
  const std::uint64_t further = in.keys.count_or("nextn_predict_layers", 0);
  if (further >= types.size()) in.keys.reject("nextn_predict_layers", "less than block_count");
  for (std::uint64_t left = further; left > 0; --left) {
    types.erase(types.size() - 1);
    in.left_out.push_back({fmt::format("blk.{}.*", types.size()), predicts});
  }
  in.config["num_hidden_layers"] = types.size();
  in.config["layer_types"] = std::move(types);
  in.settled.insert(in.settled.end(), {"block_count", "nextn_predict_layers", interval_key});
}

/// The pairs of a head take the time, the row and the column in turn.
void export_sections(GgufExport& out) {
  Settings& rope = rope_of(out.config);
  rope.fill("mrope_section", {11, 11, 10});
  rope.fill("mrope_interleaved", true);
  out.require(rope.flag("mrope_interleaved"), "mrope_interleaved", "only true", &rope);
  const std::vector<std::uint64_t> sections = rope.counts("mrope_section");
  if (sections.size() != 3) rope.reject("mrope_section", "three whole numbers");
  // Past its section, Transformers gives a pair the time, and llama.cpp does not rotate it.
  const std::uint64_t pairs = out.keys["rope.dimension_count"].get<std::uint64_t>() / 2;
  bool fits = sections[0] + sections[1] + sections[2] <= out.model.head;
  for (std::uint64_t pair = 0; pair < pairs; ++pair) fits = fits && pair / 3 < sections[pair % 3];
  out.require(fits, "mrope_section", "only sections that share the rotated pairs evenly", &rope);
  out.keys[sections_key] = {sections[0], sections[1], sections[2], 0};
}

void import_sections(GgufImport& in) {
  std::vector<std::uint64_t> sections = in.keys.counts(sections_key);
  sections.resize(3);
  in.config["rope_parameters"].update({{"mrope_section", sections}, {"mrope_interleaved", true}});
}

/// Newer converters join two matrices that have the same input. The second has `rows`.
void part_joined(GgufImport& in, const char* both, const char* first, const char* second,
                 std::uint64_t rows) {
  for (std::uint64_t layer = 0; layer < in.keys.size("block_count"); ++layer) {
    const auto name = [&](const char* own) { return fmt::format("blk.{}.{}.weight", layer, own); };
    const Tensor* stored = in.tensors.find(name(both));
    if (stored == nullptr || stored->shape().size() != 2 || stored->shape()[0] <= rows ||
        in.has_tensor(name(first)) || in.has_tensor(name(second)))
      continue;
    Tensors parts{*stored};
    split_into(0, {stored->shape()[0] - rows, rows})(parts);
    in.tensors.add(name(first), parts[0]);
    in.tensors.add(name(second), parts[1]);
    in.cut_from[name(first)] = in.cut_from[name(second)] = name(both);
    in.settled.push_back(name(both));
  }
}

constexpr Family common{
    .like = &decoder,
    .defaults = R"({"num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
        "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})",
    .fixed = R"({"attention_bias": false})",
    .counts =
        "linear_conv_kernel_dim=ssm.conv_kernel linear_key_head_dim=ssm.state_size "
        "linear_value_head_dim=ssm.state_size linear_num_key_heads=ssm.group_count "
        "linear_num_value_heads=ssm.time_step_rank",
    .to_gguf = export_model,
    .from_gguf = import_model,
};

constexpr Words expert_counts =
    "num_experts=expert_count num_experts_per_tok=expert_used_count "
    "moe_intermediate_size=expert_feed_forward_length "
    "shared_expert_intermediate_size=expert_shared_feed_forward_length";
constexpr std::string_view fixed_routing =
    R"({"norm_topk_prob": true, "decoder_sparse_step": 1, "mlp_only_layers": [[]]})";

}  // namespace
}  // namespace hybrid

constexpr Family qwen3_next{
    .title = "Qwen3-Next",
    .model_types = "qwen3_next",
    .class_name = "Qwen3NextForCausalLM",
    .gguf = "qwen3next",
    .like = &hybrid::common,
    .caveat = "GGUF leaves out the layer that predicts a further token",
    .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
        "num_hidden_layers": 48, "num_experts": 512, "num_experts_per_tok": 10,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        "decoder_sparse_step": 1})",
    .fixed = hybrid::fixed_routing,
    .harmless = "use_sliding_window",
    .counts = hybrid::expert_counts,
    .tensors = [](Layout& model) { hybrid::add_model(model, true, true); },
};

constexpr Family qwen3_5_text{
    .title = "Qwen3.5, text only",
    .model_types = "qwen3_5_text",
    .class_name = "Qwen3_5ForCausalLM",
    .gguf = "qwen35",
    .like = &hybrid::common,
    .caveat = "GGUF leaves out the layer that predicts a further token",
    .defaults = R"({"vocab_size": 248320, "intermediate_size": 12288, "num_key_value_heads": 4})",
    .fixed = R"({"attn_output_gate": true, "output_gate_type": ["swish", "silu"]})",
    .harmless = "mamba_ssm_dtype mtp_num_hidden_layers mtp_use_dedicated_embeddings",
    .tensors = [](Layout& model) { hybrid::add_model(model, false, false); },
    .to_gguf =
        [](GgufExport& out) {
          hybrid::export_model(out);
          hybrid::export_sections(out);
        },
    .from_gguf =
        [](GgufImport& in) {
          hybrid::import_model(in);
          hybrid::import_sections(in);
          hybrid::part_joined(in, "attn_qkv_gate", "attn_qkv", "attn_gate",
                              in.keys.size("ssm.inner_size"));
          hybrid::part_joined(in, "ssm_beta_alpha", "ssm_beta", "ssm_alpha",
                              in.keys.size("ssm.time_step_rank"));
        },
};

constexpr Family qwen3_5_moe_text{
    .title = "Qwen3.5-MoE, text only",
    .model_types = "qwen3_5_moe_text",
    .class_name = "Qwen3_5MoeForCausalLM",
    .gguf = "qwen35moe",
    .like = &qwen3_5_text,
    .caveat = "GGUF leaves out the layer that predicts a further token",
    .defaults = R"({"hidden_size": 2048, "intermediate_size": null, "num_hidden_layers": 40,
        "num_key_value_heads": 2, "num_experts": 256, "num_experts_per_tok": 8,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        "decoder_sparse_step": 1})",
    .fixed = hybrid::fixed_routing,
    .counts = hybrid::expert_counts,
    .tensors = [](Layout& model) { hybrid::add_model(model, false, true); },
};

constexpr Family qwen3_5{
    .title = "Qwen3.5",
    .model_types = "qwen3_5",
    .harmless =
        "vision_config image_token_id video_token_id vision_start_token_id vision_end_token_id",
    .tensors =
        [](Layout& model) {
          model.apart({"visual.", "the vision tower is no part of the text model's file", true});
        },
    .wraps = "qwen3_5_text",
    .projector = &qwen3_5_vision,
};

constexpr Family qwen3_5_moe{
    .title = "Qwen3.5-MoE",
    .model_types = "qwen3_5_moe",
    .like = &qwen3_5,
    .wraps = "qwen3_5_moe_text",
    .projector = qwen3_5.projector,
};

}  // namespace tensorkeep::families
