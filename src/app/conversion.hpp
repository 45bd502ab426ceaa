#pragma once

#include "app/open_selection.hpp"

// The stages that `convert` and `merge` share.
namespace tensorkeep {

/// Throws if the options do not fit each other or the output. It reads no input.
void check_conversion(const std::filesystem::path& to, const ConvertOptions& options);

/// Applies the options from `dtype` on, and saves the result.
Report save_converted(Model model, const std::filesystem::path& to, const ConvertOptions& options);

}  // namespace tensorkeep
