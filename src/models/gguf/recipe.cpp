#include "models/gguf/recipe.hpp"

#include <fmt/format.h>

#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::recipes {
namespace {

using enum Size;
using Bias = Module::Bias;
using Change = Module::Change;

template <std::size_t More = 0>
constexpr auto rotary_modules(Bias attention, Bias others, Change change,
                              const std::array<Module, More>& more = {}) {
  std::array<Module, 11 + More> modules{{
      {"embed_tokens", "token_embd", vocabulary, width},
      {"layers.{}.input_layernorm", "blk.{}.attn_norm", width},
      {"layers.{}.self_attn.q_proj", "blk.{}.attn_q", queries, width, attention, change},
      {"layers.{}.self_attn.k_proj", "blk.{}.attn_k", keys, width, attention, change},
      {"layers.{}.self_attn.v_proj", "blk.{}.attn_v", keys, width, attention},
      {"layers.{}.self_attn.o_proj", "blk.{}.attn_output", width, queries, others},
      {"layers.{}.post_attention_layernorm", "blk.{}.ffn_norm", width},
      {"layers.{}.mlp.gate_proj", "blk.{}.ffn_gate", inner, width, others},
      {"layers.{}.mlp.up_proj", "blk.{}.ffn_up", inner, width, others},
      {"layers.{}.mlp.down_proj", "blk.{}.ffn_down", width, inner, others},
      {"norm", "output_norm", width},
  }};
  std::ranges::copy(more, modules.begin() + 11);
  return modules;
}

constexpr auto llama = rotary_modules(Bias::optional, Bias::optional, Change::pair_rotary_halves);
constexpr auto qwen2 = rotary_modules(Bias::always, Bias::never, Change::none);
constexpr auto qwen3 =
    rotary_modules(Bias::never, Bias::never, Change::none,
                   std::to_array<Module>({
                       {"layers.{}.self_attn.q_norm", "blk.{}.attn_q_norm", head},
                       {"layers.{}.self_attn.k_norm", "blk.{}.attn_k_norm", head},
                   }));

constexpr auto gpt2 = std::to_array<Module>({
    {"wte", "token_embd", vocabulary, width},
    {"wpe", "position_embd", context, width},
    {"h.{}.ln_1", "blk.{}.attn_norm", width, none, Bias::always},
    {"h.{}.attn.c_attn", "blk.{}.attn_qkv", fused, width, Bias::always, Change::transpose},
    {"h.{}.attn.c_proj", "blk.{}.attn_output", width, width, Bias::always, Change::transpose},
    {"h.{}.ln_2", "blk.{}.ffn_norm", width, none, Bias::always},
    {"h.{}.mlp.c_fc", "blk.{}.ffn_up", inner, width, Bias::always, Change::transpose},
    {"h.{}.mlp.c_proj", "blk.{}.ffn_down", width, inner, Bias::always, Change::transpose},
    {"ln_f", "output_norm", width, none, Bias::always},
});

constexpr auto table = std::to_array<Recipe>({
    {"llama", "llama", "model.", false, llama, describe_rotary},
    {"mistral", "llama", "model.", false, llama, describe_rotary},
    {"qwen2", "qwen2", "model.", false, qwen2, describe_rotary},
    {"qwen3", "qwen3", "model.", false, qwen3, describe_rotary},
    {"gpt2", "gpt2", "transformer.", true, gpt2, describe_gpt2},
});

}  // namespace

const Recipe& recipe_for(const JsonDocument& config) {
  const std::string_view type =
      config.text(config.field(config.root(), "model_type"), "model_type");
  std::vector<std::string_view> known;
  for (const Recipe& recipe : table) {
    if (recipe.model_type == type) return recipe;
    known.push_back(recipe.model_type);
  }
  fail(ErrorCode::unsupported, "the architecture {} cannot be written as GGUF. These can: {}",
       quote(type), fmt::join(known, ", "));
}

}  // namespace tensorkeep::recipes
