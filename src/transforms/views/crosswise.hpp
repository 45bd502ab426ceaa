#pragma once

#include <memory>

#include "transforms/views/decoded_tensor.hpp"

namespace tensorkeep {

/// For a tensor whose rows cross those of its inputs, as after a transposition and any casts, sums,
/// slices and concatenations. A tile of it takes a few bytes from every stored row, and so a read
/// for each. This gives its runs from bands of many tiles, which are read in upright blocks.
Tensor read_crosswise(const Tensor& tensor, const std::shared_ptr<DecodeCache>& cache);

/// For a reshaped view, which reads a box one run at a time. Where rows are short, this reads them
/// whole, and picks the box's columns from them.
Tensor read_in_whole_rows(const Tensor& tensor);

}  // namespace tensorkeep
