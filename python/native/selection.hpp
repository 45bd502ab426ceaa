#pragma once

#include <optional>
#include <span>
#include <vector>

#include "bindings.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::python {

/// What a NumPy basic index picks from a tensor.
struct Selection {
  std::vector<Slice> slices;
  /// The shape of the result: without the dimensions that integers drop, with those that None adds.
  Shape shape;
};

/// Empty for an advanced index (a list, an array, a mask), which the framework must apply.
/// Every size in `shape` is below 2^63.
std::optional<Selection> parse_selection(nb::handle index, std::span<const std::uint64_t> shape);

}  // namespace tensorkeep::python
