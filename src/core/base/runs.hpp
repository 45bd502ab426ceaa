#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tensorkeep/shape.hpp"

// Conversions between boxes and runs. A run is a stretch of elements in row-major order.
namespace tensorkeep {

/// The row-major strides of `shape`, for elements `unit` apart. All 0 if it has no elements.
std::vector<std::int64_t> dense_strides(const Shape& shape, std::uint64_t unit);

/// Covers a run of `shape` with boxes, in order: at most two for each dimension.
void for_each_box(const Shape& shape, std::uint64_t first, std::uint64_t count,
                  const std::function<void(const Box&)>& visit);

/// Covers a box of `shape` with the longest runs possible, in order. The box must not be empty.
void for_each_run(const Shape& shape, const Box& box,
                  const std::function<void(std::uint64_t first, std::uint64_t count)>& visit);

}  // namespace tensorkeep
