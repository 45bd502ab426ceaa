#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "core/kernels/cast.hpp"
#include "core/kernels/simd_levels.hpp"
#include "support/data.hpp"
#include "transforms/blocks/block_tensor.hpp"
#include "transforms/blocks/half.hpp"
#include "transforms/views/packed_tensor.hpp"

// tests/python compares the widest kernels with the formats' own libraries.
namespace tensorkeep::test {
namespace {

using enum BlockId;

std::vector<float> normal_values(std::size_t count) {
  std::mt19937 random(1);
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, 0.02F)(random);
  return values;
}

std::vector<std::uint32_t> bits_of(const std::vector<float>& values) {
  std::vector<std::uint32_t> bits;
  bits.reserve(values.size());
  for (const float value : values)
    bits.push_back(std::isnan(value) ? ~0U : std::bit_cast<std::uint32_t>(value));
  return bits;
}

TEST(Decoders, EveryTypeDecodesToTheReferencesBits) {
  for (const BlockType& type : block_types()) {
    if (type.dtype || !type.can_decode) continue;
    const Tensor blocks = memory_tensor({DType::u8, {std::uint64_t{99} * type.bytes}},
                                        Bytes::of(random_bytes(std::uint64_t{99} * type.bytes)));
    const auto decode = [&] {
      return bits_of(decoded_blocks(blocks, type, {99, type.values}).values<float>());
    };
    SCOPED_TRACE(type.name);
    expect_same_at_every_level(decode);
  }
}

TEST(Decoders, TheNewestTypesHaveTheValuesThatGgmlDefines) {
  const auto decode = [](BlockId id, std::vector<std::uint8_t> bytes) {
    const BlockType& type = block_type(id);
    bytes.resize(std::size_t{4} * type.bytes);
    std::vector<float> values(std::size_t{4} * type.values);
    decode_blocks(id, reinterpret_cast<const std::byte*>(bytes.data()), 4, values.data());
    values.resize(4);
    return values;
  };
  // The scales are 2.
  EXPECT_EQ(decode(q1_0, {0, 0x40, 0b1101}), (std::vector<float>{2, -2, 2, 2}));
  EXPECT_EQ(decode(q2_0, {0, 0x40, 0b11100100}), (std::vector<float>{-2, 0, 2, 4}));
  EXPECT_EQ(decode(f8_e4m3, {0x38, 0xFE, 1, 0}), (std::vector<float>{1, -448, 0x1p-9F, 0}));
}

TEST(Decoders, PackedCodesOfEveryWidthAndOrderDecodeToTheReferencesBits) {
  using Order = Codes::Order;
  const Tensor scales = reinterpret(float_tensor(normal_values(64)), {DType::f32, {32, 2}});
  for (unsigned bits = 1; bits <= 8; ++bits) {
    for (const Order order : {Order::along_rows, Order::down_columns}) {
      const TensorType words{DType::i32, order == Order::along_rows
                                             ? Shape{32, std::uint64_t{3} * bits}
                                             : Shape{bits, 96}};
      const Codes codes{memory_tensor(words, Bytes::of(random_bytes(words.bytes()))), order, bits};
      const auto decode = [&] {
        return bits_of(
            packed_tensor({DType::f32, {32, 96}}, codes, Scaling{scales, {1, 53}, scales, scales})
                .values<float>());
      };
      SCOPED_TRACE(bits);
      expect_same_at_every_level(decode);
    }
  }
}

TEST(Half, EveryFiniteValueConvertsAsTheCastDoesAndBack) {
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    float expected = 0;
    cast_elements(DType::f16, reinterpret_cast<const std::byte*>(&bits), DType::f32,
                  reinterpret_cast<std::byte*>(&expected), 1);
    ASSERT_EQ(bits_of({from_half(bits)}), bits_of({expected}));
    std::uint16_t back = 0;
    store_half(expected, reinterpret_cast<std::uint8_t*>(&back));
    ASSERT_TRUE(back == bits || !std::isfinite(expected));
  }
}

}  // namespace
}  // namespace tensorkeep::test
