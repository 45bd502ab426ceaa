#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

constexpr RopeSupport phi3_rope{.longrope = true, .partial = true};

}  // namespace

constexpr Family phi3{
    .title = "Phi-3, Phi-4, Phi-4-mini",
    .model_types = "phi3",
    .class_name = "Phi3ForCausalLM",
    .gguf = "phi3",
    .like = &decoder,
    .caveat = "The context is cut to a sliding window",
    .defaults = R"({"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192,
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5})",
    .fixed = R"({"lm_head_bias": false})",
    // The code that `auto_map` names is what Transformers has since taken in.
    .harmless = "resid_pdrop embd_pdrop auto_map full_attn_mod interpolate_factor",
    .counts = "original_max_position_embeddings=rope.scaling.original_context_length",
    .tensors =
        [](Layout& model) {
          const Stretch queries{model.heads * model.head, model.heads};
          const Stretch keys{model.kv_heads * model.head, model.kv_heads, true};
          add_decoder(model, [&](std::uint64_t) {
            model.add("input_layernorm", roles::attention_norm, {model.width});
            model
                .add("self_attn.qkv_proj", roles::query_key_value,
                     {queries.size + 2 * keys.size, model.width})
                .made_of({queries, keys, keys});
            model.add("self_attn.o_proj", roles::attention_output, {model.width, queries.size})
                .heads(model.heads);
            model.add("post_attention_layernorm", roles::feed_forward_norm, {model.width});
            model.add("mlp.gate_up_proj", roles::gate_up, {2 * model.inner, model.width})
                .made_of({{}, {}});
            model.add("mlp.down_proj", roles::down, {model.width, model.inner});
          });
        },
    .to_gguf =
        [](GgufExport& out) {
          export_decoder(out, phi3_rope);
          require_even_heads(out);
          cut_context_to_window(out);
          out.keys["attention.sliding_window"] = out.config.count_or("sliding_window", 0);
        },
    .from_gguf =
        [](GgufImport& in) {
          import_decoder(in, phi3_rope);
          in.config.erase("lm_head_bias");
          if (const std::uint64_t window = in.keys.count_or("attention.sliding_window", 0);
              window > 0)
            in.config["sliding_window"] = window;
          // A window would cut it.
          in.settled.emplace_back("context_length");
        },
};

}  // namespace tensorkeep::families
