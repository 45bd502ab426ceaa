#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

void export_qwen(GgufExport& out) {
  export_decoder(out);
  if (out.config.flag("use_sliding_window")) cut_context_to_window(out);
}

}  // namespace

constexpr Family qwen2{
    .title = "Qwen2, Qwen2.5",
    .model_types = "qwen2",
    .class_name = "Qwen2ForCausalLM",
    .gguf = "qwen2",
    .like = &decoder,
    .defaults = R"({"vocab_size": 151936, "intermediate_size": 22016,
        "max_position_embeddings": 32768, "sliding_window": 4096})",
    .harmless = "max_window_layers sliding_window layer_types use_mrope",
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t) {
            add_normed_attention(model, {.bias = Need::always});
            add_feed_forward(model, model.inner);
          });
        },
    .to_gguf =
        [](GgufExport& out) {
          export_qwen(out);
          require_even_heads(out);
        },
};

constexpr Family qwen3{
    .title = "Qwen3",
    .model_types = "qwen3",
    .class_name = "Qwen3ForCausalLM",
    .gguf = "qwen3",
    .like = &qwen2,
    .defaults = R"({"head_dim": 128})",
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t) {
            add_normed_attention(model, {.has_head_norms = true});
            add_feed_forward(model, model.inner);
          });
        },
    .to_gguf = export_qwen,
};

}  // namespace tensorkeep::families
