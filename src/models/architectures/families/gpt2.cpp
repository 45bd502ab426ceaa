#include "models/architectures/decoder.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

constexpr Family gpt2{
    .title = "GPT-2",
    .model_types = "gpt2",
    .class_name = "GPT2LMHeadModel",
    .gguf = "gpt2",
    .like = &transformer,
    .caveat = "Of the schemes for folders, only `nf4` loads",
    .aliases =
        "num_hidden_layers=n_layer hidden_size=n_embd num_attention_heads=n_head "
        "intermediate_size=n_inner max_position_embeddings=n_positions",
    .defaults = R"({"vocab_size": 50257, "num_hidden_layers": 12, "hidden_size": 768,
        "num_attention_heads": 12, "max_position_embeddings": 1024, "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": true})",
    .fixed = R"({"activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
        "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false})",
    .harmless =
        "attn_pdrop embd_pdrop resid_pdrop n_ctx reorder_and_upcast_attn "
        "add_cross_attention summary_activation summary_first_dropout "
        "summary_proj_to_labels summary_type summary_use_proj",
    .reals = "layer_norm_epsilon=attention.layer_norm_epsilon",
    .prefixes = "transformer.",
    .tensors =
        [](Layout& model) {
          const std::uint64_t width = model.width;
          model.config.fill("intermediate_size", 4 * width);
          const std::uint64_t inner = model.config.size("intermediate_size");
          const auto add_conv1d = [&](const char* name, const Role& role, Shape shape) -> Module& {
            return model.add(name, role, std::move(shape)).inputs_first().bias().in_plans_as(name);
          };
          model.add("wte", roles::embedding, {model.vocabulary, width});
          model.add("wpe", roles::positions, {model.config.size("max_position_embeddings"), width});
          model.stack({"h.{}", "blk.{}"}, model.layers, [&](std::uint64_t) {
            const Stretch heads{0, model.heads};
            model.add("ln_1", roles::attention_norm, {width}).bias();
            add_conv1d("attn.c_attn", roles::query_key_value, {3 * width, width})
                .made_of({heads, heads, heads});
            add_conv1d("attn.c_proj", roles::attention_output, {width, width}).heads(model.heads);
            model.add("ln_2", roles::feed_forward_norm, {width}).bias();
            add_conv1d("mlp.c_fc", roles::up, {inner, width});
            add_conv1d("mlp.c_proj", roles::down, {width, inner});
          });
          model.add("ln_f", roles::final_norm, {width}).bias();
          model.add("lm_head", roles::head, {model.vocabulary, width}).outside();
        },
    .to_gguf =
        [](GgufExport& out) {
          out.require(out.model.width % out.model.heads == 0, "num_attention_heads",
                      "a number that divides n_embd");
        },
};

}  // namespace tensorkeep::families
