#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensorkeep/partition.hpp"

// The arithmetic of dividing things among ranks.
namespace tensorkeep {

/// For a rule that splits evenly or by chunks. Throws if the shape does not allow it.
Cut cut_of(const Rule& rule, const Shape& shape, unsigned rank, unsigned world_size);

/// The box of each of a cut's ranges in the whole tensor.
std::vector<Box> boxes_of(const Cut& cut, const Shape& shape);

/// The shape of what the cut takes.
Shape shape_of(const Cut& cut, Shape shape);
/// What the cut takes, lazily.
Tensor cut_out(const Tensor& tensor, const Cut& cut);

/// A stage for each layer, in order, such that the largest stage is as small as it can be. `fixed`
/// has the bytes that each stage holds anyway. Every stage gets a layer, so there must be enough.
std::vector<unsigned> balance_stages(std::span<const std::uint64_t> layers,
                                     std::span<const std::uint64_t> fixed);

}  // namespace tensorkeep
