#include "transforms/views/angles.hpp"

#include <gtest/gtest.h>

namespace tensorkeep::test {
namespace {

TEST(Angles, AgreeWithTheCLibraryToItsLastBits) {
  for (int step = -9995; step <= 9995; ++step) {
    const double value = step / 10'000.0;
    ASSERT_NEAR(angle_with_cosine(value), std::acos(value), 1e-15 * std::acos(value)) << value;
    ASSERT_NEAR(sine_of(10 * value), std::sin(10 * value), 1e-15) << value;
  }
}

}  // namespace
}  // namespace tensorkeep::test
