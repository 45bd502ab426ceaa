#pragma once

#include <optional>

#include "core/tensor/packing.hpp"
#include "tensorkeep/partition.hpp"

namespace tensorkeep {

/// What `cut`, of a weight of `shape`, takes of one of its parts; empty if the rank needs none of
/// it. Throws if the cut falls inside a group or a word.
std::optional<Cut> cut_of_part(const PartSplit& part, const Tensor& stored, const Shape& shape,
                               const Cut& cut);

/// The rank's tensor, for the same arguments.
Tensor share_of_part(const PartSplit& part, const Tensor& stored, const Shape& shape,
                     const Cut& cut);

}  // namespace tensorkeep
