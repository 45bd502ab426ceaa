#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

constexpr Family olmo2{
    .title = "OLMo 2",
    .model_types = "olmo2",
    .class_name = "Olmo2ForCausalLM",
    .gguf = "olmo2",
    .like = &decoder,
    .defaults = R"({"vocab_size": 50304, "rms_norm_eps": 1e-5})",
    .tied_head = TiedHead::copied,
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t) {
            add_attention(model, {.bias = Need::optional});
            // These span all heads, so each rank needs them whole.
            model.add("self_attn.q_norm", roles::query_norm, {model.heads * model.head});
            model.add("self_attn.k_norm", roles::key_norm, {model.kv_heads * model.head});
            model.add("post_attention_layernorm", roles::post_attention_norm, {model.width});
            add_feed_forward(model, model.inner);
            model.add("post_feedforward_layernorm", roles::post_feed_forward_norm, {model.width});
          });
        },
    .to_gguf =
        [](GgufExport& out) {
          export_decoder(out);
          require_even_heads(out);
        },
};

constexpr Family olmo3{
    .title = "OLMo 3",
    .model_types = "olmo3",
    .class_name = "Olmo3ForCausalLM",
    .gguf = "olmo2",
    .like = &olmo2,
    .defaults = R"({"sliding_window": 4096, "rope_theta": 500000})",
    .counts = "sliding_window=attention.sliding_window",
    .to_gguf =
        [](GgufExport& out) {
          olmo2.to_gguf(out);
          const std::uint64_t period = period_of(layers_of_type(out.model, "sliding_attention", 4));
          out.require(period > 0, "layer_types", "full attention at regular intervals");
          out.keys["attention.sliding_window_pattern"] = period;
          const Settings& local = rope_of(out.config, "sliding_attention");
          out.require(local.text("rope_type") == "default", "rope_type", "no scaling there",
                      &local);
          out.require(local.number("partial_rotary_factor") == 1, "partial_rotary_factor", "only 1",
                      &local);
          out.require(out.keys["rope.freq_base"] == local.number("rope_theta"), "rope_theta",
                      "only the base that the other layers have", &local);
          out.keys["rope.freq_base_swa"] = local.number("rope_theta");
        },
    .from_gguf =
        [](GgufImport& in) {
          const EditableJson full = import_rope(in, import_heads(in));
          in.config["rope_parameters"] = {
              {"full_attention", full},
              {"sliding_attention",
               {{"rope_type", "default"}, {"rope_theta", full["rope_theta"]}}}};
          in.config["layer_types"] =
              import_layer_types(in, "attention.sliding_window_pattern", "sliding_attention", 4);
        },
    .is_in =
        [](const GgufImport& in) { return in.keys.count_or("attention.sliding_window", 0) > 0; },
};

}  // namespace tensorkeep::families
