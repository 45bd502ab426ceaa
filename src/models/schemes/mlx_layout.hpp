#pragma once

#include <optional>
#include <string>

#include "models/config/model_config.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::quant {

/// What in a model that MLX saved is not as Transformers has it; empty if it is known that nothing
/// is. `config` may be null.
std::optional<std::string> mlx_layout_in(const TensorMap& tensors, const ModelConfig* config);

}  // namespace tensorkeep::quant
