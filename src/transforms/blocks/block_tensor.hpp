#pragma once

#include <bit>
#include <memory>

#include "tensorkeep/tensor.hpp"
#include "transforms/blocks/block_types.hpp"
#include "transforms/blocks/encoded_tensor.hpp"

namespace tensorkeep {

/// The F32 values of `blocks`, a one-dimensional tensor of bytes. A box reads only its own blocks.
Tensor decoded_blocks(Tensor blocks, const BlockType& type, Shape shape);

/// The bytes of big-endian blocks, made little-endian. Throws `unsupported` for a type whose
/// big-endian form is not defined.
Tensor swapped_blocks(Tensor blocks, const BlockType& type);

/// The bytes of `floats` as `type`: F32, F16, BF16, or one that `encode_blocks` takes.
Tensor encoded_blocks(const Tensor& floats, const BlockType& type,
                      std::shared_ptr<LossTally> tally);

}  // namespace tensorkeep
