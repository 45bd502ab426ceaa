#include <array>

#include "models/architectures/families/families.hpp"

namespace tensorkeep::families {

std::span<const Family* const> all_families() {
  // clang-format off
  static constexpr std::array table{
      &llama, &smollm3, &olmo2, &olmo3, &granite, &granite_moe, &phi3,
      &mistral, &mixtral, &ministral3, &mistral3,

      &gemma, &gemma2, &gemma3_text, &gemma3, &gemma4_text, &gemma4_unified_text, &gemma4,

      &qwen2, &qwen3, &qwen2_moe, &qwen3_moe,

      &qwen3_next, &qwen3_5, &qwen3_5_text, &qwen3_5_moe, &qwen3_5_moe_text,

      &qwen2_5_vl, &qwen2_5_vl_text, &qwen3_vl, &qwen3_vl_text, &qwen3_vl_moe, &qwen3_vl_moe_text,

      &llama4, &llama4_text, &gpt_oss,

      &deepseek_v2, &deepseek_v3, &glm, &glm4, &glm4_moe,

      &bert, &roberta, &xlm_roberta, &t5, &t5_encoder,

      &gpt2, &bloom, &stablelm, &starcoder2,
  };
  // clang-format on
  return table;
}

}  // namespace tensorkeep::families
