#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "formats/deepspeed/states.hpp"

// No file of DeepSpeed records its rank, so one under another rank's name shows only by its
// content.
namespace tensorkeep::deepspeed {

/// The file that is named for `rank` holds the part of `owner`.
struct Misplaced {
  std::size_t rank = 0;
  std::size_t owner = 0;
};

/// By the pieces of parameters that the files list. The arguments must have passed `join_trained`.
std::optional<Misplaced> find_by_fragments(const std::vector<std::vector<Parameter>>& groups,
                                           const std::vector<OptimizerState>& ranks);

/// Two ranks whose tensors all agree in samples, which vary too much to be initial constants.
/// Each rank has as many tensors as the first.
std::optional<Misplaced> find_by_samples(const std::vector<std::vector<Tensor>>& ranks);

}  // namespace tensorkeep::deepspeed
