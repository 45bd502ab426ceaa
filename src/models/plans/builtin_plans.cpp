#include <fmt/format.h>

#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/json/document.hpp"
#include "models/config/editable_json.hpp"
#include "tensorkeep/partition.hpp"

// Megatron's scheme: the first matrix of each pair is split by outputs, the second by inputs, and
// the vocabulary by rows.
namespace tensorkeep {
namespace {

/// What a plan takes from the config.
struct PlanSettings {
  std::uint64_t heads;
  std::uint64_t kv_heads;
  bool is_tied;
};

EditableJson by_heads(int dimension, const PlanSettings& model) {
  return {{"dim", dimension}, {"heads", model.heads}};
}

EditableJson if_present(int dimension) { return {{"dim", dimension}, {"optional", true}}; }

EditableJson embedding_rule(const PlanSettings& model) {
  return {{"dim", 0}, {"split", "chunk"}, {"stage", model.is_tied ? "ends" : "first"}};
}

EditableJson llama(const PlanSettings& model) {
  return {
      {"*layers.{}.*", "layers"},
      {"*.experts.{}.*", {{"split", "experts"}, {"optional", true}}},
      {"*.experts.[!0-9]*", if_present(0)},
      {"*.q_proj.*", by_heads(0, model)},
      {"*.[kv]_proj.*", {{"dim", 0}, {"kv_heads", model.kv_heads}}},
      {"*.o_proj.weight", by_heads(1, model)},
      {"*.gate_proj.*", if_present(0)},
      {"*.up_proj.*", if_present(0)},
      {"*.down_proj.weight", if_present(1)},
      {"*embed_tokens.weight", embedding_rule(model)},
  };
}

// Its matrices are stored with the inputs first.
EditableJson gpt2(const PlanSettings& model) {
  return {
      {"*h.{}.*", "layers"},
      {"*.attn.c_attn.*", {{"dim", -1}, {"sections", 3}, {"heads", model.heads}}},
      {"*.attn.c_proj.weight", by_heads(0, model)},
      {"*.mlp.c_fc.*", -1},
      {"*.mlp.c_proj.weight", 0},
      {"*wte.weight", embedding_rule(model)},
      {"*wpe.weight", {{"stage", "first"}}},
  };
}

// Each head has its Q, K and V side by side.
EditableJson bloom(const PlanSettings& model) {
  return {
      {"*h.{}.*", "layers"},
      {"*.query_key_value.*", by_heads(0, model)},
      {"*.self_attention.dense.weight", by_heads(1, model)},
      {"*.dense_h_to_4h.*", 0},
      {"*.dense_4h_to_h.weight", 1},
      {"*word_embeddings.weight", embedding_rule(model)},
      {"*word_embeddings_layernorm.*", {{"stage", "first"}}},
  };
}

struct Architecture {
  std::string_view model_type;
  EditableJson (*rules)(const PlanSettings& model);
  bool is_tied_by_default = false;
};

constexpr auto architectures = std::to_array<Architecture>({
    {"llama", llama},
    {"mistral", llama},
    {"mixtral", llama},
    {"qwen2", llama},
    {"qwen2_moe", llama},
    {"qwen3", llama},
    {"qwen3_moe", llama},
    {"gpt2", gpt2, true},
    {"bloom", bloom, true},
});

const Architecture& architecture_of(const JsonDocument& config) {
  const std::string_view type =
      config.text(config.field(config.root(), "model_type"), "model_type");
  std::vector<std::string_view> known;
  for (const Architecture& each : architectures) {
    if (each.model_type == type) return each;
    known.push_back(each.model_type);
  }
  fail(ErrorCode::unsupported, "there is no built-in plan for {}, only for {}. Give a plan",
       quote(type), fmt::join(known, ", "));
}

std::uint64_t head_count(const JsonDocument& config) {
  for (const char* key : {"n_head", "num_attention_heads"}) {
    if (const auto value = JsonDocument::find(config.root(), key)) return config.count(*value, key);
  }
  config.reject("num_attention_heads", "given");
}

}  // namespace

std::string builtin_plan(std::string_view config) {
  const JsonDocument json(config, "the config", ErrorCode::invalid_argument);
  const Architecture& architecture = architecture_of(json);
  const std::uint64_t heads = head_count(json);
  const auto kv_heads = JsonDocument::find(json.root(), "num_key_value_heads");
  const auto tied = JsonDocument::find(json.root(), "tie_word_embeddings");
  const bool is_tied =
      tied ? json.flag(*tied, "tie_word_embeddings") : architecture.is_tied_by_default;

  EditableJson plan = architecture.rules(
      {heads, kv_heads ? json.count(*kv_heads, "num_key_value_heads") : heads, is_tied});
  plan["*lm_head.*"] = {{"dim", 0}, {"split", "chunk"}, {"stage", "last"}, {"optional", true}};
  plan["*"] = {{"stage", "last"}, {"optional", true}};
  return plan.dump(2);
}

}  // namespace tensorkeep
