#include "models/architectures/linear_layers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {
namespace {

constexpr auto model_types = std::to_array<std::string_view>(
    {"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "olmo2",
     "granite", "stablelm", "starcoder2", "gpt2"});

constexpr auto linear_layers = std::to_array<std::string_view>(
    {"q_proj", "k_proj", "v_proj", "o_proj", "qkv_proj", "gate_proj", "up_proj", "gate_up_proj",
     "down_proj", "c_attn", "c_proj", "c_fc"});

std::string_view layer_of(std::string_view name) {
  return split_module(split_module(name).first).second;
}

}  // namespace

LinearLayers linear_layers_of(const ModelConfig& config) {
  const std::string type(config.text(config.field(config.root(), "model_type"), "model_type"));
  if (std::ranges::find(model_types, type) == model_types.end()) {
    fail(ErrorCode::unsupported,
         "the linear layers of the architecture {} are not known. These can be quantized: {}",
         quote(type), fmt::join(model_types, ", "));
  }
  return [type](std::string_view name, const Shape& shape) -> std::optional<LinearLayer> {
    if (!name.ends_with(".weight") || shape.size() != 2 || shape[0] * shape[1] == 0 ||
        std::ranges::find(linear_layers, layer_of(name)) == linear_layers.end())
      return std::nullopt;
    return LinearLayer{has_inputs_first(type, name)};
  };
}

bool has_inputs_first(std::string_view model_type, std::string_view name) {
  return (model_type == "gpt2" || model_type == "openai-gpt") &&
         (layer_of(name).starts_with("c_") || layer_of(name) == "q_attn");
}

}  // namespace tensorkeep
