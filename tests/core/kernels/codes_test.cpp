#include "core/kernels/codes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "core/kernels/simd_levels.hpp"

// Each kernel against a plain loop, on every instruction set. No count fills whole vectors.
namespace tensorkeep::test {
namespace {

using CodeList = std::vector<std::uint8_t>;

template <class T>
std::vector<T> numbers_below(std::uint64_t limit, std::size_t count) {
  std::mt19937 random(1);
  std::vector<T> numbers(count);
  for (T& number : numbers) number = static_cast<T>(random() % limit);
  return numbers;
}

std::vector<float> floats_around_zero(std::size_t count, unsigned seed = 1) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

TEST(CodeKernels, AStreamIsUnpackedAtEveryWidthAndStart) {
  const CodeList stream = numbers_below<std::uint8_t>(256, 400);
  for (unsigned bits = 1; bits <= 8; ++bits) {
    for (const std::size_t first : {0, 8, 13}) {
      CodeList expected(333);
      for (std::size_t bit = 0; bit < expected.size() * bits; ++bit) {
        const int is_set = stream[(first + bit) / 8] >> ((first + bit) % 8) & 1;
        expected[bit / bits] |= static_cast<std::uint8_t>(is_set << (bit % bits));
      }
      at_every_level([&] {
        CodeList codes(expected.size());
        unpack_stream(stream.data(), first, bits, codes);
        EXPECT_EQ(codes, expected) << bits << " bits from " << first;
      });
    }
  }
}

TEST(CodeKernels, ACodeMayLieAcrossTwoWords) {
  const auto words = numbers_below<std::uint32_t>(std::uint64_t{1} << 32U, 2 * 77UL);
  for (const unsigned shift : {0, 9, 30, 31}) {
    CodeList expected(77);
    for (std::size_t at = 0; at < 77; ++at)
      expected[at] = (std::uint64_t{words[77 + at]} << 32U | words[at]) >> shift & 7U;
    at_every_level([&] {
      CodeList codes(77);
      unpack_words(words.data(), &words[77], shift, 3, codes);
      EXPECT_EQ(codes, expected) << shift;
    });
  }
}

TEST(CodeKernels, ValuesAreLookedUpInShortAndLongTables) {
  for (const std::size_t entries : {16, 256}) {
    const std::vector<float> table = floats_around_zero(entries);
    const CodeList codes = numbers_below<std::uint8_t>(entries, 333);
    at_every_level([&] {
      std::vector<float> values(codes.size());
      look_up(codes.data(), table, values);
      for (std::size_t at = 0; at < codes.size(); ++at) ASSERT_EQ(values[at], table[codes[at]]);
    });
  }
}

TEST(CodeKernels, EachGroupIsLookedUpInItsOwnTable) {
  const CodeList codes = numbers_below<std::uint8_t>(16, 333);
  const auto tables = numbers_below<std::uint16_t>(65536, 9 * 16UL);
  at_every_level([&] {
    std::vector<std::uint16_t> values(codes.size());
    look_up_in_groups(codes, {41, 5}, reinterpret_cast<const std::byte*>(tables.data()),
                      reinterpret_cast<std::byte*>(values.data()));
    for (std::size_t at = 0; at < codes.size(); ++at)
      ASSERT_EQ(values[at], tables[(at + 5) / 41 * 16 + codes[at]]) << at;
  });
}

TEST(CodeKernels, ScalingIsRoundedAfterEachStepAndKeepsSubnormals) {
  const std::vector<float> given = floats_around_zero(333);
  const std::vector<float> zeros = floats_around_zero(9, 2);
  std::vector<float> scales = floats_around_zero(9, 3);
  std::vector<float> biases = floats_around_zero(9, 4);
  scales[1] = biases[1] = 1e-40F;
  at_every_level([&] {
    std::vector<float> values = given;
    scale_groups(values, {41, 5, zeros.data(), scales.data(), biases.data()});
    for (std::size_t at = 0; at < values.size(); ++at) {
      const std::size_t group = (at + 5) / 41;
      ASSERT_EQ(values[at], (given[at] - zeros[group]) * scales[group] + biases[group]) << at;
    }
  });
}

TEST(CodeKernels, MaximaAreOnlyRaised) {
  const std::vector<float> values = floats_around_zero(333);
  std::vector<float> expected(9);
  expected[2] = 5;
  const std::vector<float> before = expected;
  for (std::size_t at = 0; at < values.size(); ++at)
    expected[at / 41] = std::max(expected[at / 41], std::abs(values[at]));
  at_every_level([&] {
    std::vector<float> maxima = before;
    raise_maxima(values, 41, maxima.data());
    EXPECT_EQ(maxima, expected);
  });
}

TEST(CodeKernels, TheNearestLevelsAndTheirErrorsAreTheSameOnEveryInstructionSet) {
  constexpr std::array<float, 5> levels{-1, -0.3F, 0, 0.5F, 1};
  const std::vector<float> values = floats_around_zero(640);
  const std::vector<float> scales(20, 0.9F);
  const auto round = [&] {
    std::pair result{CodeList(640), std::vector<float>(20)};
    nearest_levels(values, 32, scales.data(), levels, result.first.data(), result.second.data());
    return result;
  };
  expect_same_at_every_level(round);
  const auto [codes, errors] = round();
  std::vector<float> sums(20);
  for (std::size_t at = 0; at < values.size(); ++at) {
    const float error = std::abs(values[at] - levels[codes[at]] * 0.9F);
    for (const float level : levels) ASSERT_LE(error, std::abs(values[at] - level * 0.9F) + 1e-6F);
    sums[at / 32] += error * error;
  }
  for (std::size_t group = 0; group < 20; ++group) EXPECT_NEAR(errors[group], sums[group], 1e-5);
}

TEST(CodeKernels, TheLossIsTheSumOfSquares) {
  const std::vector<float> values = floats_around_zero(2051);
  const std::vector<float> others = floats_around_zero(2051, 2);
  double error = 0;
  double squares = 0;
  for (std::size_t at = 0; at < values.size(); ++at) {
    error += std::pow(double{values[at]} - others[at], 2);
    squares += std::pow(double{values[at]}, 2);
  }
  at_every_level([&] {
    const Loss loss = loss_between(values, others.data());
    EXPECT_NEAR(loss.squared_error, error, error * 1e-5);
    EXPECT_NEAR(loss.squared_values, squares, squares * 1e-5);
  });
}

}  // namespace
}  // namespace tensorkeep::test
