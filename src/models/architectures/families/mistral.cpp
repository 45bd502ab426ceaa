#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

constexpr Family mistral{
    .title = "Mistral, Ministral 8B",
    .model_types = "mistral ministral",
    .gguf = "llama",
    .like = &llama,
    .caveat = "The context is cut to a sliding window. It comes back from GGUF as `llama`",
    .defaults = R"({"intermediate_size": 14336, "num_key_value_heads": 8,
        "max_position_embeddings": 131072, "sliding_window": 4096})",
    .to_gguf =
        [](GgufExport& out) {
          llama.to_gguf(out);
          cut_context_to_window(out);
        },
};

constexpr Family mixtral{
    .title = "Mixtral",
    .model_types = "mixtral",
    .class_name = "MixtralForCausalLM",
    .gguf = "llama",
    .like = &mistral,
    .aliases = "num_experts=num_local_experts",
    .defaults = R"({"sliding_window": null, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
        "num_experts": 8, "num_experts_per_tok": 2})",
    .counts = "num_experts=expert_count num_experts_per_tok=expert_used_count",
    .tensors =
        [](Layout& model) {
          const std::uint64_t count = model.config.size("num_experts");
          const auto add_router = [&](const char* name) {
            model.add(name, roles::router, {count, model.width});
          };
          add_decoder(model, [&](std::uint64_t) {
            add_normed_attention(model, {.pairs_rotary = true});
            model.either(
                {[&] { add_router("block_sparse_moe.gate"); }, [&] { add_router("mlp.gate"); }});
            model.either({[&] {
                            add_single_experts(model,
                                               {count, model.inner, "block_sparse_moe.experts"},
                                               "w1", "w3", "w2");
                          },
                          [&] { add_fused_experts(model, {count, model.inner}); }});
          });
        },
    .from_gguf = [](GgufImport& in) { import_decoder(in, {.factors = true}); },
    .is_in = [](const GgufImport& in) { return in.keys.count_or("expert_count", 0) > 0; },
};

}  // namespace tensorkeep::families
