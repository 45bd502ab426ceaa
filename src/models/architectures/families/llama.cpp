#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

constexpr Family llama{
    .title = "Llama 1 to 3, SmolLM 1 and 2",
    .model_types = "llama",
    .class_name = "LlamaForCausalLM",
    .gguf = "llama",
    .like = &decoder,
    .fixed = R"({"rope_interleaved": false})",
    .harmless = "is_llama_config sliding_window layer_types",
    .tensors =
        [](Layout& model) {
          const Need bias = bias_if(model.config, "attention_bias");
          add_decoder(model, [&](std::uint64_t) {
            add_normed_attention(model, {.pairs_rotary = true, .bias = bias, .output_bias = bias});
            add_feed_forward(model, model.inner, bias_if(model.config, "mlp_bias"));
          });
        },
    .to_gguf = [](GgufExport& out) { export_decoder(out, {.factors = true}); },
    .from_gguf =
        [](GgufImport& in) {
          import_decoder(in, {.factors = true});
          in.config["attention_bias"] =
              in.has_tensor("blk.0.attn_q.bias") || in.has_tensor("blk.0.attn_output.bias");
          in.config["mlp_bias"] = in.has_tensor("blk.0.ffn_up.bias");
        },
};

}  // namespace tensorkeep::families
