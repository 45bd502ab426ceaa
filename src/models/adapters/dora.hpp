#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "models/adapters/update.hpp"

namespace tensorkeep::adapters {

/// Scales each row of the blocks of `sum`, or each column, to its DoRA magnitude. The norms take a
/// first pass. `sum` is seen as in `low_rank_sum`, and each block spans the lines that it scales.
Tensor with_magnitudes(const Tensor& sum, std::size_t row_dimensions,
                       std::span<const LowRank* const> blocks, const std::string& name);

}  // namespace tensorkeep::adapters
