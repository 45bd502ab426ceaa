#include "tensorkeep/transfer.hpp"

#include <map>
#include <mutex>
#include <thread>

#include "core/base/text.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/faults.hpp"
#include "support/files.hpp"
#include "support/variable.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

/// Follows a given plan, and keeps what it is sent.
struct RecordingSink final : Sink {
  SinkPlan begin(const Checkpoint& /*checkpoint*/) override { return plan; }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    if (offset == fail_at) throw Error(ErrorCode::io, "refused");
    const std::scoped_lock lock(mutex);
    tiles[offset] = as_text(bytes);
    addresses[offset] = bytes.data();
  }
  void finish() override { finished = true; }

  SinkPlan plan;
  std::uint64_t fail_at = UINT64_MAX;
  std::mutex mutex;
  std::map<std::uint64_t, std::string> tiles;
  std::map<std::uint64_t, const std::byte*> addresses;
  bool finished = false;
};

class Transfer : public testing::Test {
 protected:
  void place_tiles(std::uint64_t count) {
    sink.plan.placements = {{byte_tensor(std::string(count * tile_bytes, 'x'))}};
  }

  RecordingSink sink;

 private:
  ScopedVariable no_cap_{"TENSORKEEP_THREADS", ""};
};

TEST_F(Transfer, CutsAtMultiplesOfTheTileSizeAndZeroesGaps) {
  sink.plan.placements = {{byte_tensor("ab"), "", 5},
                          {byte_tensor("c"), "", 9},
                          {byte_tensor("defg"), "", 3 * tile_bytes - 1}};
  EXPECT_EQ(transfer({}, sink).bytes, 7U);
  const std::map<std::uint64_t, std::string> expected{
      {5, std::string("ab\0\0c", 5)}, {3 * tile_bytes - 1, "d"}, {3 * tile_bytes, "efg"}};
  EXPECT_EQ(sink.tiles, expected);
  EXPECT_TRUE(sink.finished);
}

TEST_F(Transfer, WritesFromTheCallersMemoryWithNoCopy) {
  const Bytes bytes = Bytes::of(std::string(tile_bytes + 1, 'x'));
  sink.plan.placements = {{memory_tensor({DType::u8, {tile_bytes + 1}}, bytes)}};
  transfer({}, sink);
  EXPECT_EQ(sink.addresses[tile_bytes], &bytes.span[tile_bytes]);
}

TEST_F(Transfer, UsesTheThreadsAskedForButNoMoreThanTiles) {
  place_tiles(3);
  EXPECT_EQ(transfer({}, sink, {.threads = 2}).threads, 2U);
  EXPECT_EQ(transfer({}, sink, {.threads = 100}).threads, 3U);
  sink.plan.hints.depth = 8;
  EXPECT_EQ(transfer({}, sink).threads, 3U);
  sink.plan.hints.in_order = true;
  EXPECT_EQ(transfer({}, sink, {.threads = 2}).threads, 1U);
}

TEST_F(Transfer, ReportsRisingProgressOnTheCallingThread) {
  place_tiles(5);
  const auto caller = std::this_thread::get_id();
  std::uint64_t last = 0;
  transfer({}, sink, {3, [&](std::uint64_t done, std::uint64_t total) {
                        EXPECT_EQ(std::this_thread::get_id(), caller);
                        EXPECT_EQ(total, 5 * tile_bytes);
                        EXPECT_GE(done, last);
                        last = done;
                      }});
  EXPECT_EQ(last, 5 * tile_bytes);
}

TEST_F(Transfer, MovesNothingMoreOnceCancelled) {
  place_tiles(3);
  const auto cancel = [](std::uint64_t done, std::uint64_t) {
    if (done > 0) throw Error(ErrorCode::cancelled, "stop");
  };
  EXPECT_ERROR(cancelled, transfer({}, sink, {1, cancel}));
  EXPECT_EQ(sink.tiles.size(), 1U);
  EXPECT_FALSE(sink.finished);
}

TEST_F(Transfer, DoesNotFinishASinkThatFailed) {
  place_tiles(4);
  sink.fail_at = 2 * tile_bytes;
  EXPECT_ERROR(io, transfer({}, sink, {.threads = 4}));
  EXPECT_FALSE(sink.finished);
}

TEST_F(Transfer, RefusesPlansThatOverlapMixOrOverflow) {
  std::byte memory{};
  sink.plan.placements = {{byte_tensor("ab")}, {byte_tensor("c"), "", 1}};
  EXPECT_ERROR(invalid_argument, transfer({}, sink));
  sink.plan.placements = {{byte_tensor("ab")}, {byte_tensor("c"), "", 2, &memory}};
  EXPECT_ERROR(invalid_argument, transfer({}, sink));
  sink.plan.placements = {{byte_tensor("ab"), "", UINT64_MAX - 2}};
  EXPECT_ERROR(limit_exceeded, transfer({}, sink));
}

TEST(Load, NeedsOneDestinationOfTheRightSizeForEachTensor) {
  Checkpoint checkpoint;
  checkpoint.tensors.add("w", byte_tensor("abc"));
  std::string out(2, '?');
  const std::vector destinations{writable(out)};
  EXPECT_ERROR(invalid_argument, load_into(checkpoint, {}));
  EXPECT_EQ(error_of([&] { load_into(checkpoint, destinations); }).tensor(), "w");
}

TEST(Load, ReadsNeighboursInAFileWithOneCall) {
  const TempFolder folder;
  const auto path = folder.write("model", serialized(sample_checkpoint(1000)));
  const Checkpoint checkpoint = SafetensorsFile(path).checkpoint();
  Faults faults;
  int calls = 0;
  faults.preadv = [&](auto... arguments) {
    ++calls;
    return faults.real.preadv(arguments...);
  };
  load(checkpoint);
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace tensorkeep::test
