#pragma once

#include <optional>

#include "tensorkeep/convert.hpp"
#include "tensorkeep/location.hpp"

// `convert --to-torch`.
namespace tensorkeep {

/// Throws if the other options, or the output, do not fit a file of torch's.
void check_to_torch(const Location& to, const ConvertOptions& options);

/// Converts a saved state or a pickle with all its structure. Empty for any other input, and with
/// options that change tensors: those give a flat state dict.
std::optional<Report> convert_state_to_torch(const Location& from, const Location& to,
                                             const ConvertOptions& options);

/// Writes a flat state dict. `before_casts` says which tensors are tied.
Report save_as_torch(const Model& model, const TensorMap& before_casts, const Location& to,
                     const ConvertOptions& options);

}  // namespace tensorkeep
