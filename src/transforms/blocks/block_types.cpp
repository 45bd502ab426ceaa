#include "transforms/blocks/block_types.hpp"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/shape.hpp"

namespace tensorkeep {
namespace {

using enum BlockId;

constexpr BlockType encodable(BlockType type) {
  type.can_encode = true;
  return type;
}

constexpr auto types = std::to_array<BlockType>({
    encodable({f32, "F32", 1, 4, DType::f32}),
    encodable({f16, "F16", 1, 2, DType::f16}),
    encodable({bf16, "BF16", 1, 2, DType::bf16}),
    {f64, "F64", 1, 8, DType::f64},
    {i8, "I8", 1, 1, DType::i8},
    {i16, "I16", 1, 2, DType::i16},
    {i32, "I32", 1, 4, DType::i32},
    {i64, "I64", 1, 8, DType::i64},
    encodable({q4_0, "Q4_0", 32, 18}),
    encodable({q4_1, "Q4_1", 32, 20}),
    encodable({q5_0, "Q5_0", 32, 22}),
    encodable({q5_1, "Q5_1", 32, 24}),
    encodable({q8_0, "Q8_0", 32, 34}),
    encodable({q2_k, "Q2_K", 256, 84}),
    encodable({q3_k, "Q3_K", 256, 110}),
    encodable({q4_k, "Q4_K", 256, 144}),
    encodable({q5_k, "Q5_K", 256, 176}),
    encodable({q6_k, "Q6_K", 256, 210}),
    {iq1_s, "IQ1_S", 256, 50},
    {iq1_m, "IQ1_M", 256, 56},
    encodable({iq2_xxs, "IQ2_XXS", 256, 66}),
    encodable({iq2_xs, "IQ2_XS", 256, 74}),
    encodable({iq2_s, "IQ2_S", 256, 82}),
    encodable({iq3_xxs, "IQ3_XXS", 256, 98}),
    encodable({iq3_s, "IQ3_S", 256, 110}),
    encodable({iq4_nl, "IQ4_NL", 32, 18}),
    encodable({iq4_xs, "IQ4_XS", 256, 136}),
    {tq1_0, "TQ1_0", 256, 54},
    {tq2_0, "TQ2_0", 256, 66},
    encodable({mxfp4, "MXFP4", 32, 17}),
    {nvfp4, "NVFP4", 64, 36},
    {q1_0, "Q1_0", 128, 18},
    {q2_0, "Q2_0", 64, 18},
    // Not a plain type, or FP8 tensors would be exported as this one, which few programs read.
    {f8_e4m3, "F8_E4M3", 1, 1},
    {q8_1, "Q8_1", 32, 36, std::nullopt, false},
    {q8_k, "Q8_K", 256, 292, std::nullopt, false},
});

}  // namespace

std::uint64_t BlockType::size_of(std::span<const std::uint64_t> shape) const {
  if ((shape.empty() ? 1 : shape.back()) % values != 0) {
    fail(ErrorCode::corrupt,
         "the rows of its shape {} are not whole {} blocks of {}. Download the file again",
         format_shape(shape), name, values);
  }
  return checked_mul<std::uint64_t>(element_count(shape) / values, bytes);
}

std::span<const BlockType> block_types() { return types; }

const BlockType& block_type(BlockId id) { return *std::ranges::find(types, id, &BlockType::id); }

bool uses_importance(BlockId id) {
  const BlockType& type = block_type(id);
  return type.can_encode && !type.dtype && id != q8_0 && id != mxfp4;
}

const BlockType* find_block_type(std::uint32_t number) {
  const auto* found = std::ranges::find_if(
      types, [&](const BlockType& type) { return static_cast<std::uint32_t>(type.id) == number; });
  return found == types.end() ? nullptr : found;
}

}  // namespace tensorkeep
