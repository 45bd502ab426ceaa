#pragma once

#include <cstdint>
#include <memory>

#include "transforms/views/decoded_tensor.hpp"

// For tensors whose rows cannot be read one at a time without reading the others.
namespace tensorkeep {

/// Where the cell with this number starts, in a row-major grid of them.
Shape start_of(std::uint64_t number, const Shape& grid, Shape cell);
/// The size of the part of a cell that lies inside `shape`.
Shape inside(const Shape& shape, const Shape& start, Shape cell);

/// Reads `whole` a band of this shape at a time, and keeps each until it has been used.
Tensor in_bands(const Tensor& whole, const Shape& band, const std::shared_ptr<DecodeCache>& cache);

/// Every tile of a column-major tensor passes over all of its bytes. Where those come from a disk
/// or a network, this gives its runs from large bands. Any other tensor is returned as it is.
Tensor in_bands_if_far(Tensor tensor, const std::shared_ptr<DecodeCache>& cache);

}  // namespace tensorkeep
