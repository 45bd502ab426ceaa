#include "transforms/views/decoded_tensor.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <future>

#include "core/base/arithmetic.hpp"
#include "support/expect.hpp"
#include "tensorkeep/tensorkeep.hpp"

namespace tensorkeep::test {
namespace {

const TensorType three_tiles{DType::u8, {3 * tile_bytes}};

TEST(DecodedTransfer, AThreadThatWouldWaitDecodesTheNextTensor) {
  const auto cache = make_decode_cache();
  std::promise<void> second_started;
  std::atomic<int> decodes{0};
  bool have_overlapped = false;
  Checkpoint model;
  model.tensors.add("a", filled_tensor(three_tiles, cache, [&](std::span<std::byte> out) {
                      const auto status =
                          second_started.get_future().wait_for(std::chrono::seconds(20));
                      have_overlapped = status == std::future_status::ready;
                      out.back() = std::byte{1};
                      ++decodes;
                    }));
  model.tensors.add("b", filled_tensor(three_tiles, cache, [&](std::span<std::byte> out) {
                      second_started.set_value();
                      out.back() = std::byte{2};
                      ++decodes;
                    }));

  set_num_threads(2);
  const std::vector<Buffer> loaded = load(model);
  set_num_threads(0);
  EXPECT_TRUE(have_overlapped);
  EXPECT_EQ(decodes, 2);
  EXPECT_EQ(loaded[0].span.back(), std::byte{1});
  EXPECT_EQ(loaded[1].span.back(), std::byte{2});
}

TEST(DecodedTransfer, PreparingTakesNoRoomFromATensorThatIsBeingRead) {
  const auto cache = make_decode_cache();
  int decodes = 0;
  const auto large = [&] {
    return filled_tensor({DType::u8, {100 * mib}}, cache, [&](std::span<std::byte>) { ++decodes; });
  };
  const Tensor first = large();
  const Tensor second = large();
  EXPECT_TRUE(first.prepare());
  EXPECT_TRUE(second.prepare());
  EXPECT_EQ(decodes, 1);
}

TEST(DecodedTransfer, WhatADecodingReadsDoesNotPushItOut) {
  const auto cache = make_decode_cache();
  const TensorType band{DType::u8, {32 * mib}};
  std::vector<Tensor> inner;
  while (inner.size() < 8) inner.push_back(filled_tensor(band, cache, [](std::span<std::byte>) {}));
  int decodes = 0;
  const Tensor outer = filled_tensor(band, cache, [&](std::span<std::byte> out) {
    for (const Tensor& each : inner) each.read_bytes(0, out.first(1));
    ++decodes;
  });
  std::byte value{};
  outer.read_bytes(0, {&value, 1});
  outer.read_bytes(1, {&value, 1});
  EXPECT_EQ(decodes, 1);
}

}  // namespace
}  // namespace tensorkeep::test
