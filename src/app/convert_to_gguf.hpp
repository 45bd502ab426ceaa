#pragma once

#include <filesystem>

#include "app/selection.hpp"
#include "tensorkeep/convert.hpp"
#include "tensorkeep/location.hpp"

namespace tensorkeep {

/// Writes the selected tensors of `model`, and completes `report`.
void convert_to_gguf(const Location& input, const Model& model, const Selection& selection,
                     const Location& output, const ConvertOptions& options, ConvertReport& report);

}  // namespace tensorkeep
