#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

// These have a plan and can be quantized, but are not written as GGUF. So they list only the
// tensors that are split or quantized.

constexpr Family bloom{
    .title = "BLOOM",
    .model_types = "bloom",
    .aliases = "num_hidden_layers=n_layer num_attention_heads=n_head",
    .defaults = R"({"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 8,
        "tie_word_embeddings": true})",
    .prefixes = "transformer.",
    .tensors =
        [](Layout& model) {
          const std::uint64_t width = model.width;
          model.add("word_embeddings", roles::embedding, {model.vocabulary, width});
          model.add("word_embeddings_layernorm", roles::embedding_norm, {width}).bias();
          model.stack({"h.{}", "blk.{}"}, model.layers, [&](std::uint64_t) {
            // Each head has its Q, K and V side by side.
            model.add("self_attention.query_key_value", roles::query_key_value, {3 * width, width})
                .heads(model.heads);
            model.add("self_attention.dense", roles::attention_output, {width, width})
                .heads(model.heads)
                .in_plans_as("self_attention.dense");
            model.add("mlp.dense_h_to_4h", roles::up, {4 * width, width});
            model.add("mlp.dense_4h_to_h", roles::down, {width, 4 * width});
          });
          model.add("lm_head", roles::head, {model.vocabulary, width}).outside();
        },
};

constexpr Family stablelm{.title = "StableLM", .model_types = "stablelm", .like = &llama};

constexpr Family starcoder2{
    .title = "StarCoder2",
    .model_types = "starcoder2",
    .like = &decoder,
    .defaults =
        R"({"num_attention_heads": 24, "num_key_value_heads": 2, "tie_word_embeddings": true})",
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t) {
            add_attention(model);
            model.add("mlp.c_fc", roles::up, {model.inner, model.width});
            model.add("mlp.c_proj", roles::down, {model.width, model.inner});
          });
        },
};

}  // namespace tensorkeep::families
