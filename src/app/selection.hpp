#pragma once

#include <vector>

#include "tensorkeep/convert.hpp"

namespace tensorkeep {

struct Selection {
  /// Under the new names, with the input's metadata and a key for each dropped tie.
  Checkpoint checkpoint;
  /// For each tensor.
  std::vector<std::string> input_names;
  std::uint64_t deselected = 0;
};

/// Applies `root`, `include`, `exclude`, `rename` and `tied`. Throws if a selected tensor cannot be
/// read, or if nothing is left.
Selection select(const Checkpoint& input, const ConvertOptions& options);

/// Throws if a glob matches no name of the input or the output.
void check_globs_match(const std::vector<std::string>& globs, const ConvertReport& report);

}  // namespace tensorkeep
