#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "transforms/views/factors.hpp"

namespace tensorkeep {

/// `scale * up @ down`, at a place in a matrix.
struct Product {
  std::shared_ptr<const Factors> factors;
  float scale = 1;
  std::uint64_t first_row = 0;
  std::uint64_t first_column = 0;
};

/// Floats plus products that lie inside them. The tensor is seen as a matrix whose rows are its
/// first `row_dimensions`. The sum is in F32, and is rounded once, whichever cast follows.
Tensor low_rank_sum(const Tensor& floats, std::size_t row_dimensions,
                    std::vector<Product> products);

}  // namespace tensorkeep
