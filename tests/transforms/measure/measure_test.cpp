#include "tensorkeep/measure.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "support/data.hpp"

// Numbers that are at the limits of a double, on which platforms could disagree.
namespace tensorkeep::test {
namespace {

template <class T>
Checkpoint checkpoint_of(const std::vector<T>& values) {
  const TensorType type{*dtype_of<T>, {values.size()}};
  Checkpoint checkpoint;
  checkpoint.tensors.add(
      "x", memory_tensor(type, Bytes::of(std::string(reinterpret_cast<const char*>(values.data()),
                                                     type.bytes()))));
  return checkpoint;
}

template <class Left, class Right>
double distance_between(Left left, Right right) {
  const TensorDiff row =
      diff(checkpoint_of<Left>({left}), checkpoint_of<Right>({right})).tensors[0];
  EXPECT_EQ(row.mismatches, row.max_absolute > 0 ? 1U : 0U);
  return row.max_absolute;
}

TEST(Diff, TellsApartIntegersThatRoundToOneDouble) {
  using Signed = std::numeric_limits<std::int64_t>;
  constexpr std::uint64_t largest = std::numeric_limits<std::uint64_t>::max();
  EXPECT_EQ(distance_between(Signed::max(), Signed::max() - 1), 1);
  EXPECT_EQ(distance_between(Signed::min() + 3, Signed::min()), 3);
  EXPECT_EQ(distance_between(largest, largest - 1025), 1025);
  EXPECT_EQ(distance_between(Signed::max(), largest / 2), 0);
  EXPECT_EQ(distance_between(Signed::max(), 0x1p63), 1);
  EXPECT_EQ(distance_between(0x1p64F, largest), 1);
  EXPECT_EQ(distance_between(Signed::min(), -0x1p63), 0);
  EXPECT_EQ(distance_between(std::int64_t{-1}, largest), 0x1p64);
  EXPECT_EQ(distance_between(std::int64_t{-2}, -2.25), 0.25);
}

/// Many blocks of `middle - step`, and then as many of `middle + step`.
ValueStatistics statistics_around(double middle, double step) {
  std::vector<double> values(50'001, middle - step);
  values.resize(2 * values.size(), middle + step);
  return statistics(checkpoint_of(values))[0];
}

TEST(Statistics, NeitherOverflowNorUnderflow) {
  for (const double step : {0x1p1022, 0x1p-1070}) {
    const ValueStatistics found = statistics_around(step, step);
    EXPECT_NEAR(found.mean / step, 1, 1e-14);
    EXPECT_NEAR(found.deviation / step, 1, 1e-14);
  }
}

TEST(Statistics, LoseNothingToAMeanFarFromZero) {
  for (const double middle : {1e15, -1e15}) {
    const ValueStatistics found = statistics_around(middle, 0.25);
    EXPECT_EQ(found.mean, middle);
    EXPECT_NEAR(found.deviation, 0.25, 1e-14);
  }
}

}  // namespace
}  // namespace tensorkeep::test
