#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "core/kernels/simd_levels.hpp"
#include "support/data.hpp"
#include "transforms/blocks/block_tensor.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::test {
namespace {

using Numbers = std::vector<float>;

struct Budget {
  BlockId id;
  /// The most squared error for normal values, as a share of their squares.
  double error;
};

constexpr auto budgets = std::to_array<Budget>({
    {BlockId::q4_0, 0.0071},
    {BlockId::q4_1, 0.0052},
    {BlockId::q5_0, 0.0018},
    {BlockId::q5_1, 0.00122},
    {BlockId::q8_0, 0.00003},
    {BlockId::q2_k, 0.069},
    {BlockId::q3_k, 0.0218},
    {BlockId::q4_k, 0.0051},
    {BlockId::q5_k, 0.0013},
    {BlockId::q6_k, 0.00031},
    {BlockId::iq4_nl, 0.0057},
    {BlockId::iq4_xs, 0.0058},
    {BlockId::mxfp4, 0.0131},
    {BlockId::iq3_s, 0.019},
    {BlockId::iq3_xxs, 0.034},
    {BlockId::iq2_s, 0.064},
    {BlockId::iq2_xs, 0.088},
    {BlockId::iq2_xxs, 0.117},
});

/// 33 blocks of 256, so that the last batch of groups is not full.
constexpr std::size_t usual_count = std::size_t{33} * 256;

template <class Distribution>
Numbers drawn(std::size_t count, unsigned seed, Distribution distribution) {
  std::mt19937 random(seed);
  Numbers numbers(count);
  for (float& number : numbers) number = distribution(random);
  return numbers;
}

Numbers some_weights(std::size_t count = usual_count, float deviation = 0.02F) {
  return drawn(count, 1, std::normal_distribution<float>(0, deviation));
}

/// Each 256 are of one kind: zeros of both signs, such zeros beside values of one sign, whole
/// numbers that lead to ties, subnormals, or values whose scales are subnormal in F16.
Numbers awkward_weights() {
  Numbers values = some_weights();
  for (std::size_t at = 0; at < values.size(); ++at) {
    const float value = values[at];
    const float zero = value * 0;
    const std::array kinds{zero,
                           at % 64 < 32 ? zero : value,
                           at % 3 == 0 ? std::abs(value) : zero,
                           at % 3 == 0 ? -std::abs(value) : zero,
                           std::round(value * 200),
                           value * 1e-38F,
                           value * 1e-4F};
    values[at] = kinds[at / 256 % kinds.size()];
  }
  return values;
}

Numbers some_importance(std::size_t count = usual_count) {
  return drawn(count, 2, std::lognormal_distribution<float>(0, 1.5F));
}

double squared_distance(const Numbers& first, const Numbers& second, const Numbers& weights = {}) {
  double sum = 0;
  for (std::size_t at = 0; at < first.size(); ++at)
    sum += std::pow(double{first[at]} - second[at], 2) * (weights.empty() ? 1 : weights[at]);
  return sum;
}

class Encoder : public testing::TestWithParam<Budget> {
 protected:
  struct Result {
    std::vector<std::byte> bytes;
    Numbers values;
    Loss loss;

    double share() const { return loss.squared_error / loss.squared_values; }
  };

  static const BlockType& type() { return block_type(GetParam().id); }

  static Result encode(const Numbers& values, const Numbers& importance = {}) {
    const std::size_t blocks = values.size() / type().values;
    Result result{std::vector<std::byte>(blocks * type().bytes), Numbers(values.size())};
    result.loss = encode_blocks(type().id, values, result.bytes.data(),
                                importance.empty() ? nullptr : importance.data());
    decode_blocks(type().id, result.bytes.data(), blocks, result.values.data());
    return result;
  }

  static Tensor tensor_of(const Numbers& values, Shape shape, const Numbers& importance) {
    return encoded_blocks(reinterpret(float_tensor(values), {DType::f32, std::move(shape)}), type(),
                          nullptr,
                          importance.empty() ? nullptr : std::make_shared<Numbers>(importance));
  }
};

INSTANTIATE_TEST_SUITE_P(Blocks, Encoder, testing::ValuesIn(budgets), [](const auto& each) {
  return std::string(block_type(each.param.id).name);
});

TEST(Encoders, EveryTypeThatClaimsAnEncoderIsTested) {
  for (const BlockType& type : block_types()) {
    const bool is_tested = std::ranges::find(budgets, type.id, &Budget::id) != budgets.end();
    EXPECT_EQ(type.can_encode && !type.dtype, is_tested) << type.name;
  }
}

TEST_P(Encoder, StaysWithinItsBudget) {
  EXPECT_LT(encode(some_weights()).share(), GetParam().error);
}

TEST_P(Encoder, ReportsThePlainErrorOnEveryInstructionSet) {
  const Numbers values = some_weights();
  for (const Numbers& importance : {Numbers(), some_importance()}) {
    const double share = encode(values, importance).share();
    at_every_level([&] {
      const Result result = encode(values, importance);
      const double error = squared_distance(values, result.values);
      EXPECT_NEAR(result.loss.squared_error, error, error * 1e-3);
      EXPECT_EQ(result.loss.count, values.size());
      EXPECT_NEAR(result.share(), share, share * 5e-3);
    });
  }
}

TEST_P(Encoder, GivesTheSameBytesOnEveryInstructionSetThatFuses) {
  std::vector<SimdLevel> levels = simd_levels();
  // Only Arm's baseline has a fused multiplication.
  if (levels.back() != SimdLevel::neon) levels.erase(levels.begin());
  if (levels.size() < 2) GTEST_SKIP() << "this CPU has neither NEON nor AVX-512";
  for (const Numbers& values : {some_weights(), awkward_weights()}) {
    for (const Numbers& importance : {Numbers(), some_importance()}) {
      const auto bytes = [&] { return encode(values, importance).bytes; };
      EXPECT_TRUE(at_level(levels[0], bytes) == at_level(levels[1], bytes));
    }
  }
}

TEST_P(Encoder, ImportanceLowersTheWeightedErrorOrIsIgnored) {
  const Numbers values = some_weights();
  const Numbers importance = some_importance();
  const Result plain = encode(values);
  const Result weighted = encode(values, importance);
  if (uses_importance(type().id)) {
    EXPECT_LT(squared_distance(values, weighted.values, importance),
              0.9 * squared_distance(values, plain.values, importance));
  } else {
    EXPECT_EQ(weighted.bytes, plain.bytes);
  }
}

TEST_P(Encoder, EvenImportanceOfAnySizeIsAsGoodAsNone) {
  for (const float each : {0.0F, 1e-40F, 1e-20F, 1.0F, 1e38F})
    EXPECT_LT(encode(some_weights(), Numbers(usual_count, each)).share(), 1.05 * GetParam().error)
        << each;
}

TEST_P(Encoder, ColumnsOfNoImportanceAreNotRuined) {
  Numbers importance(usual_count);
  for (std::size_t at = 0; at < usual_count; at += 37) importance[at] = 5;
  EXPECT_LT(encode(some_weights(), importance).share(), 4 * GetParam().error);
}

TEST_P(Encoder, ZerosStayZeros) {
  const Numbers zeros(512);
  EXPECT_EQ(encode(zeros).values, zeros);
  EXPECT_EQ(encode(zeros, some_importance(512)).values, zeros);
}

TEST_P(Encoder, EqualValuesAndLoneValuesSurvive) {
  for (const float value : {-0.75F, 3.0F}) {
    Numbers lone(512);
    lone[77] = lone[300] = value;
    // A lattice has no zero, and few points of equal coordinates.
    EXPECT_NEAR(encode(lone).values[77], value, 0.6 * std::abs(value));
    for (const Numbers& importance : {Numbers(), some_importance(512)})
      EXPECT_LT(encode(Numbers(512, value), importance).share(), 3 * GetParam().error) << value;
  }
}

TEST_P(Encoder, ValuesOfEverySizeAreEncodedOrRefused) {
  for (int exponent = -44; exponent <= 36; exponent += 2) {
    const auto deviation = static_cast<float>(std::pow(10.0, exponent));
    const Numbers values = some_weights(512, deviation);
    for (const Numbers& importance : {Numbers(), some_importance(512)}) {
      const Result result = encode(values, importance);
      const Loss& loss = result.loss;
      if (exponent > 4 && !std::isfinite(loss.squared_error + loss.squared_values)) continue;
      // An F16 scale cannot follow the smallest values.
      const double allowed = 4 * GetParam().error * deviation * deviation + 1e-12;
      EXPECT_LT(squared_distance(values, result.values) / 512, allowed) << exponent;
    }
  }
}

TEST_P(Encoder, NanAndInfinityAreErrors) {
  using Limits = std::numeric_limits<float>;
  for (const float broken : {Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::infinity()}) {
    Numbers values = some_weights(512);
    values[301] = broken;
    at_every_level([&] {
      for (const Numbers& importance : {Numbers(), some_importance(256)})
        EXPECT_THROW(tensor_of(values, {2, 256}, importance).values<std::uint8_t>(), Error);
    });
  }
}

TEST_P(Encoder, EveryStretchGetsTheImportanceOfItsColumnsAndItsExpert) {
  const std::size_t row = std::size_t{3} * type().values;
  const std::size_t rows = 5;
  const Numbers values = some_weights(3 * rows * row);
  for (const std::size_t experts : {1, 3}) {
    const Numbers columns = some_importance(experts * row);
    Numbers spread(values.size());
    for (std::size_t at = 0; at < spread.size(); ++at)
      spread[at] = columns[at / (rows * row) % experts * row + at % row];
    const std::vector<std::byte> expected = encode(values, spread).bytes;
    const Tensor blocks = tensor_of(values, {3, rows, row}, columns);
    std::mt19937 random(3);
    for (int trial = 0; trial < 12; ++trial) {
      const std::size_t first = trial == 0 ? 0 : random() % expected.size();
      const std::size_t left = expected.size() - first;
      std::vector<std::byte> found(trial == 0 ? left : 1 + random() % left);
      blocks.read_bytes(first, found);
      EXPECT_TRUE(std::ranges::equal(found, std::span(expected).subspan(first, found.size())))
          << first;
    }
  }
}

TEST_P(Encoder, ImportanceThatDoesNotFitIsAnError) {
  if (!uses_importance(type().id)) return;
  const Numbers values = some_weights(1024);
  EXPECT_THROW(tensor_of(values, {4, 256}, Numbers(255)), Error);
  EXPECT_THROW(tensor_of(values, {4, 256}, Numbers(1024)), Error);
  EXPECT_THROW(tensor_of(values, {2, 2, 256}, Numbers(768)), Error);
}

TEST(Encoders, Mxfp4ValuesAreEncodedAgainWithoutLoss) {
  Numbers values = some_weights();
  std::vector<std::byte> bytes(usual_count / 32 * 17);
  encode_blocks(BlockId::mxfp4, values, bytes.data());
  decode_blocks(BlockId::mxfp4, bytes.data(), usual_count / 32, values.data());
  EXPECT_EQ(encode_blocks(BlockId::mxfp4, values, bytes.data()).squared_error, 0);
}

}  // namespace
}  // namespace tensorkeep::test
