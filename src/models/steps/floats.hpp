#pragma once

#include <string>

#include "models/config/model_files.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// Takes the settings of quantization out of the configs of one subfolder.
void remove_quantization(FolderEdit& edit, const std::string& subfolder);

/// `dequantize`, for a step that needs Transformers' names and layouts. Throws for a model that has
/// MLX's own.
Model as_transformers_floats(const Model& model, std::optional<DType> dtype = std::nullopt);

}  // namespace tensorkeep
