#pragma once

#include "tensorkeep/convert.hpp"

namespace tensorkeep {

/// `convert` with `keep_structure`: writes a pickle as a saved state, and copies one that is so
/// already.
Report convert_keeping_structure(const std::filesystem::path& from, const std::filesystem::path& to,
                                 const ConvertOptions& options);

}  // namespace tensorkeep
