#include "models/architectures/decoder.hpp"
#include "models/architectures/families/deepseek_moe.hpp"
#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

namespace {

constexpr Role query_down{"attn_q_a", Split::none, true, "latent"};
constexpr Role query_latent_norm{"attn_q_a_norm"};
constexpr Role query_up{"attn_q_b", Split::outputs, true};
constexpr Role key_value_down{"attn_kv_a_mqa", Split::none, true, "latent"};
constexpr Role key_value_latent_norm{"attn_kv_a_norm"};
constexpr Role key_and_value_up{"attn_k_b attn_v_b", Split::outputs, true};
constexpr Role key_value_up{"attn_kv_b", Split::outputs, true};

constexpr RopeSupport deepseek_rope{.log_multiplier = 0.1};
constexpr const char* gating_key = "expert_gating_func";

void add_latent_attention(Layout& model) {
  const Settings& config = model.config;
  const std::uint64_t heads = model.heads;
  const std::uint64_t plain = config.size("qk_nope_head_dim");
  const std::uint64_t rotated = config.size("qk_rope_head_dim");
  const std::uint64_t value = config.size("v_head_dim");
  const std::uint64_t rank = config.size("kv_lora_rank");
  const std::uint64_t queries = heads * (plain + rotated);
  if (const std::uint64_t query_rank = config.count_or("q_lora_rank", 0); query_rank > 0) {
    model.add("self_attn.q_a_proj", query_down, {query_rank, model.width});
    model.add("self_attn.q_a_layernorm", query_latent_norm, {query_rank});
    model.add("self_attn.q_b_proj", query_up, {queries, query_rank}).heads(heads);
  } else {
    model.add("self_attn.q_proj", roles::query, {queries, model.width}).heads(heads);
  }
  model.add("self_attn.kv_a_proj_with_mqa", key_value_down, {rank + rotated, model.width});
  model.add("self_attn.kv_a_layernorm", key_value_latent_norm, {rank});
  const auto add_up = [&](const Role& role) -> Module& {
    return model.add("self_attn.kv_b_proj", role, {heads * (plain + value), rank}).heads(heads);
  };
  // llama.cpp multiplies the queries by the keys' half. Its older files have the matrix whole.
  model.either({[&] {
                  add_up(key_and_value_up)
                      .change(reshaped({heads, plain + value, rank}))
                      .change(split_into(1, {plain, value}))
                      .change(only(0, transposed()));
                },
                [&] { add_up(key_value_up); }});
  model.add("self_attn.o_proj", roles::attention_output, {model.width, heads * value}).heads(heads);
}

void add_deepseek(Layout& model, bool has_router_bias) {
  add_decoder(model, [&](std::uint64_t layer) {
    model.add("input_layernorm", roles::attention_norm, {model.width});
    add_latent_attention(model);
    model.add("post_attention_layernorm", roles::feed_forward_norm, {model.width});
    add_deepseek_experts(model, layer, has_router_bias);
  });
  add_prediction_layers(model);
}

void export_latent_attention(GgufExport& out) {
  const Settings& config = out.config;
  const std::uint64_t rotated = config.size("qk_rope_head_dim");
  const std::uint64_t query_rank = config.count_or("q_lora_rank", 0);
  const std::uint64_t layers = out.model.layers;
  // llama.cpp knows the small models by their depth, and takes them to have no such rank.
  const bool is_small =
      layers == 26 || layers == 27 || (layers == 48 && out.model.vocabulary == 128256);
  out.require(query_rank == 0 || !is_small, "q_lora_rank", "only null, at this number of layers");
  out.require(out.model.kv_heads == out.model.heads, "num_key_value_heads", "one for each head");
  out.keys["expert_used_count"] = config.size("num_experts_per_tok");
  out.keys["attention.head_count_kv"] = 1;
  out.keys["attention.q_lora_rank"] = query_rank;
  out.keys["attention.key_length"] = config.size("kv_lora_rank") + rotated;
  out.keys["attention.value_length"] = config.size("kv_lora_rank");
  out.keys["attention.key_length_mla"] = config.size("qk_nope_head_dim") + rotated;
  out.keys["attention.value_length_mla"] = config.size("v_head_dim");

  Settings& rope = rope_of(out.config);
  export_rope(out, rope, rotated, deepseek_rope);
  out.require(rope.text("rope_type") != "linear", "rope_type", "default and yarn", &rope);
  out.require(rope.text("rope_type") != "yarn" || (rope.number_or("mscale_all_dim", 0) != 0 &&
                                                   !out.keys.contains("rope.scaling.attn_factor")),
              "mscale", "only the value of mscale_all_dim, and no attention_factor", &rope);
  if (config.number("rms_norm_eps") != 1e-6) {
    out.notes.push_back(
        {"rms_norm_eps", "llama.cpp also uses it within attention, where Transformers takes 1e-6"});
  }
}

void import_deepseek(GgufImport& in) {
  import_deepseek_experts(in);
  const std::uint64_t rotated = in.keys.size("rope.dimension_count");
  const bool is_split = in.keys.has("attention.key_length_mla");
  const char* key_length = is_split ? "attention.key_length_mla" : "attention.key_length";
  if (in.keys.size(key_length) <= rotated) in.keys.reject(key_length, "more than RoPE rotates");
  in.config["qk_rope_head_dim"] = rotated;
  in.config["qk_nope_head_dim"] = in.keys.size(key_length) - rotated;
  in.config["v_head_dim"] =
      in.keys.size(is_split ? "attention.value_length_mla" : "attention.value_length");
  in.config["num_key_value_heads"] = in.keys.size("attention.head_count");
  in.config["q_lora_rank"] = nullptr;
  if (in.has_tensor("blk.0.attn_q_a.weight"))
    in.config["q_lora_rank"] = in.keys.size("attention.q_lora_rank");
  in.config["rope_parameters"] = import_rope(in, rotated, deepseek_rope);
  if (is_split) return;
  in.settled.insert(in.settled.end(),
                    {"attention.key_length", "attention.value_length", "attention.head_count_kv"});
}

}  // namespace

constexpr Family deepseek_v2{
    .title = "DeepSeek V2",
    .model_types = "deepseek_v2",
    .class_name = "DeepseekV2ForCausalLM",
    .gguf = "deepseek2",
    .like = &deepseek_experts,
    .caveat = "For the 236B model, llama.cpp chooses experts slightly differently",
    .defaults = R"({"vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008,
        "num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6, "first_k_dense_replace": 0, "kv_lora_rank": 512, "q_lora_rank": 1536,
        "n_routed_experts": 64, "n_shared_experts": 2, "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64, "v_head_dim": 128, "routed_scaling_factor": 1,
        "moe_intermediate_size": 1407, "topk_method": "greedy"})",
    .fixed = R"({"scoring_func": "softmax", "norm_topk_prob": false,
        "topk_method": ["greedy", "group_limited_greedy"]})",
    .harmless = "qk_head_dim n_group topk_group",
    .counts = "kv_lora_rank=attention.kv_lora_rank",
    .tensors = [](Layout& model) { add_deepseek(model, false); },
    .to_gguf =
        [](GgufExport& out) {
          export_latent_attention(out);
          out.keys[gating_key] = 1;
          if (out.config.text("topk_method") != "greedy") export_expert_groups(out);
          if (!out.keys.contains("expert_group_count")) return;
          out.notes.push_back({"topk_method",
                               "llama.cpp ranks a group by its two best experts and this model by "
                               "its best one, so some tokens get other experts"});
        },
    .from_gguf =
        [](GgufImport& in) {
          import_deepseek(in);
          if (in.config["n_group"] > 1) in.config["topk_method"] = "group_limited_greedy";
        },
};

constexpr Family deepseek_v3{
    .title = "DeepSeek V3, R1",
    .model_types = "deepseek_v3",
    .class_name = "DeepseekV3ForCausalLM",
    .gguf = "deepseek2",
    .like = &deepseek_v2,
    .caveat = "GGUF leaves out the layer that predicts a further token",
    .defaults = R"({"vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
        "moe_intermediate_size": 2048, "num_hidden_layers": 61, "num_attention_heads": 128,
        "num_key_value_heads": 128, "n_shared_experts": 1, "n_routed_experts": 256,
        "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8,
        "first_k_dense_replace": 3, "norm_topk_prob": true, "max_position_embeddings": 4096,
        "topk_method": "noaux_tc", "rope_interleave": true})",
    .fixed = R"({"scoring_func": "sigmoid", "norm_topk_prob": {}, "topk_method": "noaux_tc",
        "rope_interleave": true})",
    .tensors = [](Layout& model) { add_deepseek(model, true); },
    .to_gguf =
        [](GgufExport& out) {
          // Null turns it off.
          out.require(out.config.has("rope_interleave"), "rope_interleave", "only true");
          export_latent_attention(out);
          export_expert_groups(out);
          out.keys[gating_key] = 2;
        },
    .from_gguf = import_deepseek,
    .is_in = [](const GgufImport& in) { return in.keys.count_or(gating_key, 0) == 2; },
};

}  // namespace tensorkeep::families
