#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tensorkeep/tensor.hpp"

// The lazy changes between Transformers' tensors and llama.cpp's. Each can be undone, so one table
// serves both directions.
namespace tensorkeep::families {

using Tensors = std::vector<Tensor>;
using Undo = std::function<void(Tensors&)>;
/// Changes the tensors, and returns what undoes that for others of the resulting shapes.
using Change = std::function<Undo(Tensors&)>;

// These change each tensor.

Change reshaped(Shape shape);
/// Swaps the last two dimensions.
Change transposed();
/// Sees `axis`, from `start` to its end, as `sizes`, and puts those in `order`.
Change regrouped(std::size_t axis, Shape sizes, std::vector<std::size_t> order,
                 std::uint64_t start = 0);
/// Transformers rotates the two halves of a head against each other, and llama.cpp neighbours.
Change rotary_pairs(std::uint64_t heads, std::uint64_t head);
/// Applies a function to each value, in F32.
Change mapped(float (*forward)(float), float (*backward)(float));
/// For a norm that stores its weight less one.
Change plus_one();
/// Multiplies each value, in F32.
Change multiplied(float factor);

// These change their number.

/// Cuts the one tensor into as many as there are `sizes`. `axis` holds `groups` runs, and each run
/// has a stretch of each size.
Change split_into(std::size_t axis, std::vector<std::uint64_t> sizes, std::uint64_t groups = 1);
/// Joins the first `count` tensors along `axis`.
Change joined(std::size_t axis, std::size_t count);
/// Makes one tensor of all, with a new first dimension.
Change stacked();
/// Applies `change` to the tensor at `position` alone.
Change only(std::size_t position, Change change);

/// A tensor that takes no memory.
Tensor zeros(TensorType type);

}  // namespace tensorkeep::families
