#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/kernels/loss.hpp"
#include "tensorkeep/dtype.hpp"

// The tensor types of ggml, which GGUF and its forerunners store.
namespace tensorkeep {

/// By ggml's numbers.
enum class BlockId : std::uint8_t {
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q8_1 = 9,
  q2_k = 10,
  q3_k = 11,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  q8_k = 15,
  iq2_xxs = 16,
  iq2_xs = 17,
  iq3_xxs = 18,
  iq1_s = 19,
  iq4_nl = 20,
  iq3_s = 21,
  iq2_s = 22,
  iq4_xs = 23,
  i8 = 24,
  i16 = 25,
  i32 = 26,
  i64 = 27,
  f64 = 28,
  iq1_m = 29,
  bf16 = 30,
  tq1_0 = 34,
  tq2_0 = 35,
  mxfp4 = 39,
  nvfp4 = 40,
  q1_0 = 41,
  q2_0 = 42,
  f8_e4m3 = 43,
};

struct BlockType {
  BlockId id;
  std::string_view name;
  /// In one block.
  std::uint32_t values;
  std::uint32_t bytes;
  /// For a type of plain numbers.
  std::optional<DType> dtype;
  bool can_decode = true;
  /// Whether `encoded_blocks` writes the type.
  bool can_encode = false;

  /// For rows that are whole blocks; throws for others.
  std::uint64_t size_of(std::span<const std::uint64_t> shape) const;
};

std::span<const BlockType> block_types();
const BlockType& block_type(BlockId id);
/// Null for a number that is unknown.
const BlockType* find_block_type(std::uint32_t number);

/// For the types of blocks that `can_decode`.
void decode_blocks(BlockId id, const std::byte* in, std::size_t blocks, float* out);
/// Whether the type's encoder heeds an importance matrix. No encoder needs one.
bool uses_importance(BlockId id);
/// For the types of blocks that `can_encode`. `importance` is null, or says for each value how much
/// its squared error matters; the loss is not weighted. Values too large for a block's F16 scale
/// make the loss not finite.
Loss encode_blocks(BlockId id, std::span<const float> in, std::byte* out,
                   const float* importance = nullptr);

}  // namespace tensorkeep
