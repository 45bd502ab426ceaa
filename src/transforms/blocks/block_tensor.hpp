#pragma once

#include <bit>
#include <memory>
#include <vector>

#include "tensorkeep/tensor.hpp"
#include "transforms/blocks/block_types.hpp"
#include "transforms/blocks/encoded_tensor.hpp"

namespace tensorkeep {

/// The F32 values of `blocks`, a one-dimensional tensor of bytes. A box reads only its own blocks.
Tensor decoded_blocks(Tensor blocks, const BlockType& type, Shape shape);

/// The bytes of big-endian blocks, made little-endian. Throws `unsupported` for a type whose
/// big-endian form is not defined.
Tensor swapped_blocks(Tensor blocks, const BlockType& type);

/// The bytes of `floats` as `type`, which must be one that `can_encode`. `importance` is null, or
/// has the mean squared activation of each column: one row of them, or for a three-dimensional
/// tensor one row for each expert. The caller checks that they are finite and not negative. Only a
/// type that `uses_importance` heeds them.
Tensor encoded_blocks(const Tensor& floats, const BlockType& type, std::shared_ptr<LossTally> tally,
                      std::shared_ptr<const std::vector<float>> importance = {});

}  // namespace tensorkeep
