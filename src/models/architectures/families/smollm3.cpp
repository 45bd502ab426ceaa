#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

constexpr Family smollm3{
    .title = "SmolLM3",
    .model_types = "smollm3",
    .class_name = "SmolLM3ForCausalLM",
    .gguf = "smollm3",
    .like = &decoder,
    .defaults = R"({"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36,
        "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768,
        "rope_theta": 2e6, "no_rope_layer_interval": 4, "tie_word_embeddings": true})",
    .harmless = "sliding_window layer_types max_window_layers",
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t) {
            add_normed_attention(model, {.pairs_rotary = true, .bias = Need::optional});
            add_feed_forward(model, model.inner);
          });
        },
    .to_gguf =
        [](GgufExport& out) {
          export_decoder(out);
          if (out.config.flag("use_sliding_window")) cut_context_to_window(out);
          const std::vector<std::uint64_t> rotates = out.config.counts("no_rope_layers");
          const bool is_usual = out.config.count("no_rope_layer_interval") == 4;
          out.require(is_usual || !rotates.empty(), "no_rope_layer_interval", "only 4");
          // Older releases of llama.cpp know only this pattern, and newer ones read the key.
          for (std::size_t layer = 0; layer < out.model.layers; ++layer) {
            const bool has_rope = layer % 4 != 3;
            out.require(layer >= rotates.size() || (rotates[layer] != 0) == has_rope,
                        "no_rope_layers", "only every fourth layer without RoPE");
            out.keys["attention.rope_pattern"].push_back(has_rope);
          }
        },
};

}  // namespace tensorkeep::families
