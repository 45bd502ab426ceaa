#pragma once

#include <cstdint>
#include <span>

#include "transforms/blocks/block_types.hpp"

// The encoders behind `encode_blocks`, in the widest version that this CPU runs.
namespace tensorkeep {

using BlockEncoder = Loss (*)(const BlockType& type, std::span<const float> in,
                              const float* importance, std::uint8_t* out);

/// For Q2_K, Q3_K, IQ4_NL, IQ4_XS and MXFP4; null for other types.
BlockEncoder coarse_block_encoder(BlockId id);
/// For the IQ2 and IQ3 types; null for other types.
BlockEncoder lattice_block_encoder(BlockId id);

}  // namespace tensorkeep
