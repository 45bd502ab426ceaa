#include "core/kernels/codes_float.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "core/kernels/cast.hpp"
#include "core/kernels/simd_levels.hpp"
#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

/// Neighbouring blocks differ in size, down to where their scales are subnormal.
std::vector<float> blocks_of_many_sizes(std::size_t count) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> any(-1, 1);
  std::vector<float> values(count);
  for (std::size_t at = 0; at < count; ++at)
    values[at] = std::ldexp(any(random), -static_cast<int>(at / nvfp4_block % 23));
  return values;
}

std::vector<std::byte> cast_to(DType dtype, const std::vector<float>& values) {
  std::vector<std::byte> out(values.size() * dtype_bits(dtype) / 8);
  cast_elements(DType::f32, reinterpret_cast<const std::byte*>(values.data()), dtype, out.data(),
                values.size());
  return out;
}

TEST(FloatCodes, E4M3IsRoundedAsACastRoundsIt) {
  std::vector<float> values = blocks_of_many_sizes(2051);
  for (float& value : values) value *= 600;
  for (int step = 0; step < 64; ++step) values.push_back(std::ldexp(static_cast<float>(step), -10));
  std::vector<float> quarters = values;
  for (float& value : quarters) value /= 4;
  at_every_level([&] {
    std::vector<std::byte> codes(values.size());
    EXPECT_EQ(round_to_e4m3(quarters, 0.25F, codes.data()).count, values.size());
    EXPECT_EQ(codes, cast_to(DType::f8_e4m3, values));
  });
}

TEST(FloatCodes, Nvfp4HasTheNearestCodesAndTheSameScalesOnEveryTarget) {
  constexpr std::array<float, 8> levels{0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  constexpr float global = 2688;
  const std::vector<float> values = blocks_of_many_sizes(nvfp4_block * 75);
  std::vector<std::byte> first_scales(values.size() / nvfp4_block);
  round_to_nvfp4(values, global, first_scales.data(), nullptr);
  std::vector<float> floats(first_scales.size());
  cast_elements(DType::f8_e4m3, first_scales.data(), DType::f32,
                reinterpret_cast<std::byte*>(floats.data()), floats.size());
  at_every_level([&] {
    std::vector<std::byte> scales(first_scales.size());
    std::vector<std::byte> codes(values.size() / 2);
    const Loss loss = round_to_nvfp4(values, global, scales.data(), codes.data());
    EXPECT_EQ(scales, first_scales);
    double total = 0;
    for (std::size_t at = 0; at < values.size(); ++at) {
      const unsigned code = std::to_integer<unsigned>(codes[at / 2]) >> (at % 2 * 4) & 15U;
      const float scale = floats[at / nvfp4_block] / global;
      const float error = std::abs((code < 8 ? scale : -scale) * levels[code % 8] - values[at]);
      for (const float level : levels)
        ASSERT_LE(error, std::abs(level * scale - std::abs(values[at])) + scale * 1e-5F) << at;
      total += static_cast<double>(error * error);
    }
    EXPECT_NEAR(loss.squared_error, total, total * 1e-4);
  });
}

TEST(FloatCodes, Nvfp4HasTheSameCodesOnEveryTarget) {
  std::vector<float> values = blocks_of_many_sizes(nvfp4_block * 301);
  for (std::size_t at = 0; at < 3 * nvfp4_block; ++at) values[at] *= 0;
  expect_same_at_every_level([&] {
    std::vector<std::byte> scales(values.size() / nvfp4_block);
    std::vector<std::byte> codes(values.size() / 2);
    round_to_nvfp4(values, 2688, scales.data(), codes.data());
    return std::pair(scales, codes);
  });
}

TEST(FloatCodes, TheLargestMagnitudeIsFoundInAnyDTypeAndANaNWins) {
  for (const DType dtype : {DType::f8_e4m3, DType::f16, DType::bf16, DType::f32, DType::f64}) {
    std::vector<float> values = blocks_of_many_sizes(2051);
    values.back() = -3;
    at_every_level([&] { EXPECT_EQ(largest_magnitude(dtype, cast_to(dtype, values)), 3); });
    values[5] = std::numeric_limits<float>::quiet_NaN();
    at_every_level(
        [&] { EXPECT_TRUE(std::isnan(largest_magnitude(dtype, cast_to(dtype, values)))); });
  }
}

}  // namespace
}  // namespace tensorkeep::test
