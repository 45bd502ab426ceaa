#include <fmt/format.h>

#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/json/document.hpp"
#include "tensorkeep/partition.hpp"

// Megatron's scheme: the first matrix of each pair is split by outputs, the second by inputs, and
// the vocabulary by rows. HEADS, KV_HEADS and EMBEDDING are filled in from the config.
namespace tensorkeep {
namespace {

constexpr std::string_view llama = R"({
  "*layers.{}.*": "layers",
  "*.experts.{}.*": {"split": "experts", "optional": true},
  "*.experts.[!0-9]*": {"dim": 0, "optional": true},
  "*.q_proj.*": {"dim": 0, "heads": HEADS},
  "*.[kv]_proj.*": {"dim": 0, "kv_heads": KV_HEADS},
  "*.o_proj.weight": {"dim": 1, "heads": HEADS},
  "*.gate_proj.*": {"dim": 0, "optional": true},
  "*.up_proj.*": {"dim": 0, "optional": true},
  "*.down_proj.weight": {"dim": 1, "optional": true},
  "*embed_tokens.weight": {"dim": 0, "split": "chunk", "stage": "EMBEDDING"},
  "*lm_head.*": {"dim": 0, "split": "chunk", "stage": "last", "optional": true},
  "*": {"stage": "last", "optional": true}
})";

// Its matrices are stored with the inputs first.
constexpr std::string_view gpt2 = R"({
  "*h.{}.*": "layers",
  "*.attn.c_attn.*": {"dim": -1, "sections": 3, "heads": HEADS},
  "*.attn.c_proj.weight": {"dim": 0, "heads": HEADS},
  "*.mlp.c_fc.*": -1,
  "*.mlp.c_proj.weight": 0,
  "*wte.weight": {"dim": 0, "split": "chunk", "stage": "EMBEDDING"},
  "*wpe.weight": {"stage": "first"},
  "*lm_head.*": {"dim": 0, "split": "chunk", "stage": "last", "optional": true},
  "*": {"stage": "last", "optional": true}
})";

// Each head has its Q, K and V side by side.
constexpr std::string_view bloom = R"({
  "*h.{}.*": "layers",
  "*.query_key_value.*": {"dim": 0, "heads": HEADS},
  "*.self_attention.dense.weight": {"dim": 1, "heads": HEADS},
  "*.dense_h_to_4h.*": 0,
  "*.dense_4h_to_h.weight": 1,
  "*word_embeddings.weight": {"dim": 0, "split": "chunk", "stage": "EMBEDDING"},
  "*word_embeddings_layernorm.*": {"stage": "first"},
  "*lm_head.*": {"dim": 0, "split": "chunk", "stage": "last", "optional": true},
  "*": {"stage": "last", "optional": true}
})";

struct Architecture {
  std::string_view model_type;
  std::string_view plan;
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

void fill_in(std::string& plan, std::string_view word, const std::string& value) {
  for (std::size_t at = plan.find(word); at != std::string::npos; at = plan.find(word, at)) {
    plan.replace(at, word.size(), value);
  }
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

  std::string plan(architecture.plan);
  fill_in(plan, "KV_HEADS",
          std::to_string(kv_heads ? json.count(*kv_heads, "num_key_value_heads") : heads));
  fill_in(plan, "HEADS", std::to_string(heads));
  fill_in(plan, "EMBEDDING", is_tied ? "ends" : "first");
  return plan;
}

}  // namespace tensorkeep
