#pragma once

#include "tensorkeep/tensor.hpp"

// Scales of a byte each as cuBLAS wants them: in tiles of 128 rows by 4 columns, in which rows
// that are 32 apart are neighbours.
namespace tensorkeep {

inline constexpr std::uint64_t scale_tile_rows = 128;
inline constexpr std::uint64_t scale_tile_columns = 4;

/// How many tiles a matrix of scales takes down and across, and the bytes of each.
Shape scale_tiles_of(const Shape& matrix);

/// The matrix of this type. `tiles` has the bytes of `scale_tiles_of` its shape.
Tensor untiled_scales(TensorType type, Tensor tiles);

}  // namespace tensorkeep
