#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/transform.hpp"

namespace tensorkeep {

/// A tensor on a regular grid of chunks, as HDF5 and zarr have it. Each chunk starts at a multiple
/// of `chunk_shape` and has that shape, even where it passes the tensor's edge. `fill` is the one
/// element that stands for each of a missing chunk; without it, that is an error.
Tensor chunked_tensor(TensorType type, const Shape& chunk_shape, std::vector<Piece> chunks,
                      const std::optional<std::string>& fill);

/// How many cells it takes to cover each dimension.
Shape grid_of(Shape shape, const Shape& cell);

/// Every element is `element`.
Tensor constant_tensor(TensorType type, std::string element);

}  // namespace tensorkeep
