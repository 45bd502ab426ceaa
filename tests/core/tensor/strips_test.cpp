#include "core/tensor/strips.hpp"

#include <thread>

#include "core/base/arithmetic.hpp"
#include "core/base/workers.hpp"
#include "core/tensor/passing_sink.hpp"
#include "support/counting_source.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "tensorkeep/tensorkeep.hpp"
#include "transforms/measure/same_bytes.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep::test {
namespace {

using SourcePtr = std::shared_ptr<const Source>;
using Transform = std::function<Tensor(const Tensor&)>;

/// F16 matrices that fill the source, end to end.
Checkpoint matrices(const SourcePtr& source, std::uint64_t count, const Transform& transform = {}) {
  Checkpoint model;
  const std::uint64_t each = source->size() / count;
  for (std::uint64_t at = 0; at < count; ++at) {
    const Tensor stored = stored_tensor({DType::f16, {each / 1024, 512}}, source, at * each);
    model.tensors.add(std::to_string(at), transform ? transform(stored) : stored);
  }
  return model;
}

Tensor as_it_is(const Tensor& stored) { return stored; }
Tensor widened(const Tensor& stored) { return cast(stored, DType::f32); }
Tensor transposed_cast(const Tensor& stored) { return transpose(cast(stored, DType::bf16)); }
/// The front half is the codes, and the back half is a scale for each pair of them.
Tensor dequantized(const Tensor& stored) {
  const std::uint64_t rows = stored.shape()[0] / 2;
  const Tensor codes = reinterpret(crop(stored, {{0, 0}, {rows, 512}}), {DType::i8, {rows, 1024}});
  return packed_tensor({DType::f16, {rows, 1024}}, {codes},
                       Scaling{crop(stored, {{rows, 0}, {rows, 512}}), {1, 2}});
}

struct NetworkCase {
  const char* name;
  Tensor (*transform)(const Tensor&);
  std::uint64_t tensors;
  bool streams = true;
};

class OverANetwork : public testing::TestWithParam<NetworkCase> {
 protected:
  /// The requests of `work` must be about a load's, and fetch each byte once.
  void expect_cost_of_a_load(const std::function<void()>& work) {
    source->requests = source->bytes_sent = 0;
    work();
    EXPECT_LE(source->requests, bytes.size() / tile_bytes + 1);
    EXPECT_EQ(source->bytes_sent, bytes.size());
  }

  const std::string bytes = random_bytes(10 * mib);
  const std::shared_ptr<CountingSource> source =
      std::make_shared<CountingSource>(bytes, network_depth, GetParam().streams);
  const Checkpoint remote = matrices(source, GetParam().tensors, GetParam().transform);
  const Checkpoint local =
      matrices(memory_source(Bytes::of(bytes)), GetParam().tensors, GetParam().transform);
};

INSTANTIATE_TEST_SUITE_P(, OverANetwork,
                         testing::Values(NetworkCase{"FewStored", as_it_is, 2},
                                         NetworkCase{"ManyStored", as_it_is, 640},
                                         NetworkCase{"StoredWithNoStreaming", as_it_is, 10, false},
                                         NetworkCase{"ManyCast", widened, 640},
                                         NetworkCase{"FewTransposed", transpose, 2},
                                         NetworkCase{"ManyTransposedCasts", transposed_cast, 80},
                                         NetworkCase{"FewDequantized", dequantized, 1},
                                         NetworkCase{"ManyDequantized", dequantized, 160}),
                         row_name);

TEST_P(OverANetwork, MeasuringCostsWhatALoadDoesAndGivesTheLocalResult) {
  expect_cost_of_a_load([&] { EXPECT_EQ(hash(remote), hash(local)); });
  expect_cost_of_a_load([&] { EXPECT_TRUE(diff(local, remote).agrees()); });
  expect_cost_of_a_load([&] { EXPECT_TRUE(diff(remote, remote).agrees()); });
  expect_cost_of_a_load([&] { read_through(remote); });
  expect_cost_of_a_load([&] {
    const ValueStatistics found = statistics(remote).back();
    EXPECT_EQ(found.histogram, statistics(local).back().histogram);
    EXPECT_GT(found.finite, 0U);
  });
}

TEST_P(OverANetwork, AFaultNamesItsTensor) {
  source->on_read = [&](Range range) {
    if (range.exclusive_end() == bytes.size()) throw Error(ErrorCode::unavailable, "gone");
  };
  // A stream's last piece holds several of the smallest tensors.
  const std::uint64_t first_in_piece = GetParam().tensors * 99 / 100;
  EXPECT_GE(std::stoull(error_of([&] { hash(remote); }).tensor().value()), first_in_piece);
}

TEST(NetworkStrips, FollowTheRemoteFilesOrder) {
  const std::string bytes = random_bytes(mib);
  const auto source = std::make_shared<CountingSource>(bytes, network_depth, true);
  const Checkpoint local = matrices(memory_source(Bytes::of(bytes)), 64);
  Checkpoint backwards;
  for (std::size_t at = 64; at-- > 0;)
    backwards.tensors.add(local.tensors[at].name, local.tensors[at].tensor);
  EXPECT_TRUE(diff(backwards, matrices(source, 64)).agrees());
  EXPECT_EQ(source->requests, 1U);
}

TEST(NetworkStrips, StreamTensorsThatOverlapOrLieApart) {
  const std::string bytes = random_bytes(mib);
  const auto scattered = [](const SourcePtr& source) {
    Checkpoint model;
    for (const Range range : {Range{1, 300'001},
                              {1, 300'001},
                              {77, 5},
                              {300'100, 0},
                              {300'100, 7},
                              {300'200, 9},
                              {900'000, 100'000}}) {
      model.tensors.add(std::to_string(model.tensors.size()),
                        stored_tensor({DType::u8, {range.size}}, source, range.offset));
    }
    return model;
  };
  const auto source = std::make_shared<CountingSource>(bytes, network_depth, true);
  EXPECT_EQ(hash(scattered(source)), hash(scattered(memory_source(Bytes::of(bytes)))));
  EXPECT_LT(source->bytes_sent, 710'000U);
}

TEST(NetworkStrips, FetchNoMoreThanASliceNeeds) {
  const auto source = std::make_shared<CountingSource>(random_bytes(mib), network_depth, true);
  hash(matrices(source, 1, [](const Tensor& stored) {
    return crop(cast(stored, DType::f32), {{5, 0}, {2, 512}});
  }));
  EXPECT_EQ(source->bytes_sent, 2048U);
}

TEST(NetworkStrips, TakeATensorThatIsLargerThanAWindowInShares) {
  std::string bytes;
  for (const std::string part = random_bytes(mib + 1); bytes.size() < 100 * mib;) bytes += part;
  bytes.resize(100 * mib);
  const std::string expected = hash(matrices(memory_source(Bytes::of(bytes)), 1, dequantized));
  const auto source = std::make_shared<CountingSource>(std::move(bytes), network_depth, true);
  EXPECT_EQ(hash(matrices(source, 1, dequantized)), expected);
  EXPECT_LE(source->requests, 30U);
  EXPECT_LT(source->bytes_sent, 102 * mib);
}

TEST(Strips, ALaterRoundSeesAGroupOnlyAfterAllOfItAndSmallGroupsAreReadOnce) {
  const auto source = std::make_shared<CountingSource>(std::string(3 * tile_bytes, 'x'));
  std::vector<StripGroup> groups;
  for (const std::uint64_t size : {mib, 3 * tile_bytes, std::uint64_t{0}, std::uint64_t{5}})
    groups.push_back({"w", {stored_tensor({DType::u8, {size}}, source, 0)}});
  std::array<std::atomic<std::uint64_t>, 4> first{};
  std::atomic<std::uint64_t> second{0};
  const auto count = [&](const Strip& strip) { first[strip.group] += strip.bytes[0].size(); };
  const auto check = [&](const Strip& strip) {
    EXPECT_EQ(first[strip.group], groups[strip.group].tensors[0].bytes());
    second += strip.elements.size;
  };
  const std::uint64_t total = mib + 3 * tile_bytes + 5;
  std::uint64_t last = 0;
  const auto progress = [&](std::uint64_t done, std::uint64_t of) {
    EXPECT_EQ(of, 2 * total);
    EXPECT_GE(done, std::exchange(last, done));
  };
  visit_strips({groups, {count, check}}, {3, progress});
  EXPECT_EQ(second, total);
  EXPECT_EQ(last, 2 * total);
  EXPECT_EQ(source->bytes_sent, total + 3 * tile_bytes);
}

TEST(Strips, ASourceThatWantsOrderIsReadFrontToBackOnTheCallingThread) {
  const auto source = std::make_shared<CountingSource>(std::string(10 * mib, 'x'), 1);
  std::uint64_t position = 0;
  source->on_read = [&, caller = std::this_thread::get_id()](Range range) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(range.offset, std::exchange(position, range.exclusive_end() % (10 * mib)));
  };
  hash(matrices(source, 10), {.threads = 4});
  const auto remote = std::make_shared<CountingSource>(std::string(10 * mib, 'x'), network_depth);
  EXPECT_TRUE(diff(matrices(remote, 2), matrices(source, 2), {.transfer = {4}}).agrees());
}

TEST(Strips, AChecksummedTensorIsReadOnceAndItsDamageIsFound) {
  Checkpoint model;
  model.tensors.add("w", byte_tensor(random_bytes(5 * mib)));
  const TempFolder folder;
  save(model, folder / "a", {.durable = false, .checksum = true});
  std::string bytes = contents(*open_file(folder / "a"));
  for (const unsigned depth : {0U, network_depth}) {
    const auto verified = [&](const SourcePtr& source) {
      return SafetensorsFile(source).verifying(Verify::always).checkpoint();
    };
    const auto source = std::make_shared<CountingSource>(bytes, depth, true);
    const Checkpoint whole = verified(source);
    source->bytes_sent = 0;
    EXPECT_TRUE(diff(whole, model).agrees());
    EXPECT_EQ(source->bytes_sent, 5 * mib);

    bytes[mib] ^= 1;
    const Checkpoint damaged = verified(std::make_shared<CountingSource>(bytes, depth, true));
    bytes[mib] ^= 1;
    EXPECT_ERROR(corrupt, diff(damaged, model));
    EXPECT_ERROR(corrupt, statistics(damaged));
    EXPECT_ERROR(corrupt, hash(damaged));
    EXPECT_ERROR(corrupt, read_through(damaged));
  }
}

TEST(SameBytes, FindsADifferenceAnywhereAndStopsAtAnEarlyOne) {
  const std::string bytes = random_bytes(24 * mib);
  for (const unsigned depth : {0U, network_depth}) {
    const auto source = std::make_shared<CountingSource>(bytes, depth, true);
    const Tensor left = stored_tensor({DType::u8, {bytes.size()}}, source, 0);
    EXPECT_TRUE(have_same_bytes(left, byte_tensor(bytes)));
    std::string other = bytes;
    other.back() ^= 1;
    EXPECT_FALSE(have_same_bytes(left, byte_tensor(other)));
    source->bytes_sent = 0;
    EXPECT_FALSE(have_same_bytes(left, byte_tensor(std::string(bytes.size(), 'x'))));
    EXPECT_LT(source->bytes_sent, tile_bytes);
  }
}

}  // namespace
}  // namespace tensorkeep::test
