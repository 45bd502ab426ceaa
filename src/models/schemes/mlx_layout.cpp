#include "models/schemes/mlx_layout.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::quant {
namespace {

// In the others, mlx-lm stacks experts, reorders convolutions, renames modules or adds 1 to norms,
// and not all of that shows in the file.
constexpr Words unchanged_by_mlx =
    "cohere cohere2 ernie4_5 exaone4 gemma gemma2 gemma3_text glm glm4 gpt_bigcode granite helium "
    "hunyuan_v1_dense llama minicpm3 ministral3 mistral nemotron olmo2 olmo3 phi phi3 qwen2 qwen3 "
    "seed_oss smollm3 stablelm starcoder2";

}  // namespace

std::optional<std::string> mlx_layout_in(const TensorMap& tensors, const ModelConfig* config) {
  for (const auto& [name, tensor] : tensors) {
    if (tensor.shape().size() > 2)
      return fmt::format("{} is a stack of experts or a convolution, in MLX's order", quote(name));
  }
  if (config == nullptr) return std::nullopt;
  if (JsonDocument::find(config->root(), "model_file")) return "the config names code of its own";
  const std::string_view type = config->model_type();
  if (type.empty() || unchanged_by_mlx.contains(type)) return std::nullopt;
  return fmt::format("MLX may rename or change the weights of the architecture {}", quote(type));
}

}  // namespace tensorkeep::quant
