#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "support/counting_source.hpp"
#include "tensorkeep/tensor.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::test {
namespace {

TEST(Reinterpret, ReadsAStripOfColumnsAtOnceWhereOnlyDimensionsOfOneDiffer) {
  std::string bytes;
  for (int at = 0; at < 100; ++at) bytes += static_cast<char>(at);
  const auto source = std::make_shared<CountingSource>(bytes);
  const Tensor turned = transpose(stored_tensor({DType::u8, {10, 1, 10}}, source, 0));
  const Tensor matrix = transpose(reinterpret(turned, {DType::u8, {10, 10}}));
  const Tensor stacked = reinterpret(matrix, {DType::u8, {1, 10, 1, 10}});

  const Tensor strip = crop(stacked, {{0, 0, 0, 3}, {1, 10, 1, 2}});
  const std::vector<std::uint8_t> expected{30, 40, 31, 41, 32, 42, 33, 43, 34, 44,
                                           35, 45, 36, 46, 37, 47, 38, 48, 39, 49};
  EXPECT_EQ(strip.values<std::uint8_t>(), expected);
  EXPECT_EQ(source->requests.load(), 1U);
  EXPECT_EQ(source->bytes_sent.load(), expected.size());
}

}  // namespace
}  // namespace tensorkeep::test
