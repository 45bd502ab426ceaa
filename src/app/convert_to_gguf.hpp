#pragma once

#include <filesystem>

#include "app/selection.hpp"
#include "tensorkeep/convert.hpp"

namespace tensorkeep {

/// Writes the selected tensors of `model`, and completes `report`.
void convert_to_gguf(const std::filesystem::path& input, const Model& model,
                     const Selection& selection, const std::filesystem::path& output,
                     const ConvertOptions& options, ConvertReport& report);

}  // namespace tensorkeep
