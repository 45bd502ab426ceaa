#include <fmt/format.h>

#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

constexpr const char* vl_sections_key = "mrope_section";
constexpr const char* vl_caveat = "It comes back from GGUF as a plain Qwen, for text only";
/// llama.cpp finds these tokens by their text.
constexpr Words vl_token_ids =
    "image_token_id video_token_id vision_token_id vision_start_token_id vision_end_token_id";

/// M-RoPE turns some pairs of a head by time, some by height and some by width. Returns how many.
std::vector<std::uint64_t> export_vl_rope(GgufExport& out, EditableJson usual_sections) {
  Settings& rope = rope_of(out.config);
  rope.fill(vl_sections_key, std::move(usual_sections));
  if (rope.text("rope_type") == "mrope") {
    // The older name for no scaling.
    Settings plain(EditableJson{{"rope_type", "default"},
                                {"rope_theta", rope.number("rope_theta")},
                                {"partial_rotary_factor", rope.number("partial_rotary_factor")}});
    export_rope(out, plain, out.model.head);
  } else {
    export_rope(out, rope, out.model.head);
  }
  out.require(out.model.heads % out.model.kv_heads == 0, "num_key_value_heads",
              "a number that divides the heads");

  std::vector<std::uint64_t> sections = rope.counts(vl_sections_key);
  const std::uint64_t pairs = out.model.head / 2;
  out.require(sections.size() == 3 && sections[0] + sections[1] + sections[2] == pairs,
              vl_sections_key, fmt::format("three numbers whose sum is {}", pairs), &rope);
  out.keys["rope.dimension_sections"] = {sections[0], sections[1], sections[2], 0};
  return sections;
}

/// The sections take turns. Once one has run out, Transformers gives its pairs to time, and
/// llama.cpp leaves them still, which only the slowest pairs can bear.
void export_interleaved_vl_rope(GgufExport& out) {
  const std::vector<std::uint64_t> sections = export_vl_rope(out, {24, 20, 20});
  Settings& rope = rope_of(out.config);
  // Transformers interleaves whatever this says.
  rope.ignore("mrope_interleaved");
  const std::uint64_t pairs = out.model.head / 2;
  std::uint64_t still = 0;
  for (std::uint64_t pair = 0; pair < pairs; ++pair) {
    if (pair / 3 < sections[pair % 3]) continue;
    out.require(8 * pair >= 7 * pairs, vl_sections_key, "only sections of nearly equal size",
                &rope);
    ++still;
  }
  if (still == 0) return;
  out.notes.push_back({rope.path_of(vl_sections_key),
                       fmt::format("llama.cpp does not rotate {} of the slowest of a head's {} "
                                   "pairs, so its results differ slightly in long texts",
                                   still, pairs)});
}

void export_qwen3_vl(GgufExport& out) {
  export_interleaved_vl_rope(out);
  std::uint64_t fed_layers = 0;
  if (out.outer != nullptr) {
    // Some layers of the tower feed the first layers of the text model.
    Settings& vision = out.outer->inner("vision_config");
    prepare(qwen3_vision, vision);
    fed_layers = vision.counts("deepstack_visual_indexes").size();
    out.require(fed_layers < out.model.layers, "deepstack_visual_indexes",
                "fewer of them than the text model has layers", &vision);
  }
  out.keys["n_deepstack_layers"] = fed_layers;
}

void add_vl_experts(Layout& model, std::uint64_t layer) {
  const Settings& config = model.config;
  if (is_dense_qwen_layer(config, layer)) return add_feed_forward(model, model.inner);
  const Experts experts{config.size("num_experts"), config.size("moe_intermediate_size")};
  model.add("mlp.gate", roles::router, {experts.count, model.width});
  // The published models have their inputs first.
  model.either({[&] { add_fused_experts(model, experts); },
                [&] { add_fused_experts(model, experts, true); },
                [&] { add_single_experts(model, experts); }});
}

constexpr Family qwen_vl_wrapper{
    .harmless = vl_token_ids,
    .tensors =
        [](Layout& model) {
          model.apart({"visual.", "the vision tower is no part of the text model's file", true});
        },
};

}  // namespace

constexpr Family qwen2_5_vl_text{
    .title = "Qwen2.5-VL, text only",
    .model_types = "qwen2_5_vl_text",
    .gguf = "qwen2vl",
    .like = &qwen2,
    .caveat = vl_caveat,
    .defaults = R"({"vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568,
        "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5, "rope_theta": 1e6})",
    .harmless = vl_token_ids,
    .to_gguf =
        [](GgufExport& out) {
          require_even_heads(out);
          export_vl_rope(out, {16, 24, 24});
          if (out.config.flag("use_sliding_window")) cut_context_to_window(out);
          out.notes.push_back({out.config.path_of("rms_norm_eps"),
                               "this setting is written, but llama.cpp takes it to be 0 for this "
                               "architecture, so its results differ slightly"});
        },
    .comes_back_as = &qwen2,
};

constexpr Family qwen2_5_vl{
    .title = "Qwen2.5-VL",
    .model_types = "qwen2_5_vl",
    .like = &qwen_vl_wrapper,
    .caveat = vl_caveat,
    // Transformers 4 left this at the top, beside a `text_config` that has none.
    .harmless = "sliding_window",
    .wraps = "qwen2_5_vl_text",
    .projector = &qwen2_5_vision,
};

constexpr Family qwen3_vl_text{
    .title = "Qwen3-VL, text only",
    .model_types = "qwen3_vl_text",
    .gguf = "qwen3vl",
    .like = &qwen3,
    .caveat = vl_caveat,
    .defaults = R"({"num_key_value_heads": 32, "max_position_embeddings": 128000,
        "rope_theta": 5e5})",
    .harmless = vl_token_ids,
    .to_gguf = export_qwen3_vl,
    .comes_back_as = &qwen3,
};

constexpr Family qwen3_vl{
    .title = "Qwen3-VL",
    .model_types = "qwen3_vl",
    .like = &qwen_vl_wrapper,
    .caveat = vl_caveat,
    .wraps = "qwen3_vl_text",
    .projector = &qwen3_vision,
};

constexpr Family qwen3_vl_moe_text{
    .title = "Qwen3-VL-MoE, text only",
    .model_types = "qwen3_vl_moe_text",
    .gguf = "qwen3vlmoe",
    .like = &qwen3_moe,
    .caveat = vl_caveat,
    .defaults = R"({"intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 16,
        "max_position_embeddings": 128000, "num_experts": 60, "num_experts_per_tok": 4,
        "moe_intermediate_size": 1408, "rope_theta": 5e5, "tie_word_embeddings": true})",
    // Transformers normalizes the experts' weights whatever this says.
    .fixed = R"({"norm_topk_prob": {}})",
    .harmless = "norm_topk_prob",
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t layer) {
            add_normed_attention(model, {.has_head_norms = true});
            add_vl_experts(model, layer);
          });
        },
    .to_gguf = export_qwen3_vl,
    .comes_back_as = &qwen3_moe,
};

constexpr Family qwen3_vl_moe{
    .title = "Qwen3-VL-MoE",
    .model_types = "qwen3_vl_moe",
    .like = &qwen_vl_wrapper,
    .caveat = vl_caveat,
    .defaults = R"({"tie_word_embeddings": false})",
    .wraps = "qwen3_vl_moe_text",
    .projector = &qwen3_vision,
};

}  // namespace tensorkeep::families
