#include "models/architectures/decoder.hpp"
#include "models/architectures/families/deepseek_moe.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

constexpr RopeSupport glm_rope{.partial = true};

void add_glm(Layout& model, bool has_post_norms) {
  add_decoder(model, [&](std::uint64_t) {
    add_normed_attention(model, {.bias = bias_if(model.config, "attention_bias")});
    model.add("mlp.gate_up_proj", roles::gate_up, {2 * model.inner, model.width}).made_of({{}, {}});
    model.add("mlp.down_proj", roles::down, {model.width, model.inner});
    if (!has_post_norms) return;
    model.add("post_self_attn_layernorm", roles::post_attention_norm, {model.width});
    model.add("post_mlp_layernorm", roles::post_feed_forward_norm, {model.width});
  });
}

void import_glm(GgufImport& in) {
  import_decoder(in, glm_rope);
  in.config["attention_bias"] = in.has_tensor("blk.0.attn_q.bias");
  // Transformers would otherwise put its default at the top of the config.
  in.config["partial_rotary_factor"] =
      EditableJson(in.config["rope_parameters"]["partial_rotary_factor"]);
}

}  // namespace

constexpr Family glm4{
    .title = "GLM-4 (0414), GLM-Z1",
    .model_types = "glm4",
    .class_name = "Glm4ForCausalLM",
    .gguf = "glm4",
    .like = &decoder,
    .defaults = R"({"vocab_size": 151552, "intermediate_size": 13696, "num_hidden_layers": 40,
        "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131072,
        "rms_norm_eps": 1.5625e-7, "attention_bias": true, "partial_rotary_factor": 0.5})",
    .tensors = [](Layout& model) { add_glm(model, true); },
    .to_gguf = [](GgufExport& out) { export_decoder(out, glm_rope); },
    .from_gguf = import_glm,
};

constexpr Family glm{
    .title = "GLM-4-9B",
    .model_types = "glm",
    .class_name = "GlmForCausalLM",
    .gguf = "chatglm",
    .like = &glm4,
    .tensors = [](Layout& model) { add_glm(model, false); },
    .to_gguf =
        [](GgufExport& out) {
          glm4.to_gguf(out);
          require_even_heads(out);
        },
};

constexpr Family glm4_moe{
    .title = "GLM-4.5 to 4.7",
    .model_types = "glm4_moe",
    .class_name = "Glm4MoeForCausalLM",
    .gguf = "glm4moe",
    .like = &deepseek_experts,
    .caveat = "GGUF leaves out the layer that predicts a further token",
    .defaults = R"({"vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944,
        "num_hidden_layers": 46, "num_attention_heads": 96, "num_key_value_heads": 8,
        "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "moe_intermediate_size": 1408,
        "num_experts_per_tok": 8, "n_shared_experts": 1, "n_routed_experts": 128,
        "routed_scaling_factor": 1, "first_k_dense_replace": 1, "norm_topk_prob": true,
        "n_group": 1, "topk_group": 1, "partial_rotary_factor": 0.5})",
    .counts =
        "num_key_value_heads=attention.head_count_kv head_dim=attention.key_length "
        "head_dim=attention.value_length",
    .tensors =
        [](Layout& model) {
          add_decoder(model, [&](std::uint64_t layer) {
            model.add("input_layernorm", roles::attention_norm, {model.width});
            add_attention(model, {.bias = bias_if(model.config, "attention_bias"),
                                  .has_head_norms = model.config.flag("use_qk_norm")});
            model.add("post_attention_layernorm", roles::post_attention_norm, {model.width});
            add_deepseek_experts(model, layer, true);
          });
          add_prediction_layers(model);
        },
    .to_gguf =
        [](GgufExport& out) {
          glm4.to_gguf(out);
          export_expert_groups(out);
          out.keys["expert_gating_func"] = 2;
        },
    .from_gguf =
        [](GgufImport& in) {
          import_glm(in);
          import_deepseek_experts(in);
          in.config["use_qk_norm"] = in.has_tensor("blk.0.attn_q_norm.weight");
        },
};

}  // namespace tensorkeep::families
