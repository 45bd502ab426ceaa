#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensorkeep/dtype.hpp"

namespace tensorkeep {

/// Dimensions, outermost first. An empty shape holds one element.
using Shape = std::vector<std::uint64_t>;

/// A dense block of a tensor: `size[d]` elements from `start[d]` along each dimension.
struct Box {
  Shape start;
  Shape size;

  static Box whole(const Shape& shape) { return {Shape(shape.size(), 0), shape}; }
};

/// Throws if the product passes 64 bits.
std::uint64_t element_count(std::span<const std::uint64_t> shape);
/// Throws if the size in bits passes 64 bits, or is not a whole number of bytes.
std::uint64_t byte_size(DType dtype, std::span<const std::uint64_t> shape);

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  std::uint64_t elements() const { return element_count(shape); }
  std::uint64_t bytes() const { return byte_size(dtype, shape); }
  bool operator==(const TensorType&) const = default;
};

}  // namespace tensorkeep
