#pragma once

#include <cstddef>

namespace tensorkeep {

/// `add_product` may read this many floats past the end of each row of `down` and of `sums`, and
/// write those of `sums` back unchanged.
inline constexpr std::size_t product_margin = 32;

/// Row-major matrices. A stride is the distance between rows, in floats.
struct ProductBlock {
  /// [rows, rank], with no gaps.
  const float* up;
  /// [rank, columns]
  const float* down;
  std::size_t down_stride;
  /// [rows, columns]
  float* sums;
  std::size_t sums_stride;
  std::size_t rows;
  std::size_t columns;
  std::size_t rank;
  float scale;
};

/// `sums += scale * (up @ down)`. Each product is a chain of fused multiply-adds in the order of
/// the rank, so a value depends neither on the block that it is in nor on the instruction set.
void add_product(const ProductBlock& block);

}  // namespace tensorkeep
