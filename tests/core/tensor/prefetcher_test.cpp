#include "core/tensor/prefetcher.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <system_error>
#include <thread>

#include "core/base/arithmetic.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "core/platform/system_calls.hpp"
#include "support/counting_source.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"
#include "support/system.hpp"
#include "tensorkeep/checksums.hpp"
#include "tensorkeep/safetensors.hpp"

namespace tensorkeep::test {
namespace {

using namespace std::chrono_literals;
using Entries = std::vector<Prefetcher::Entry>;

Entries entries_of(const Checkpoint& checkpoint) {
  Entries entries;
  for (const auto& [name, tensor] : checkpoint.tensors)
    entries.push_back({entries.size(), name, tensor});
  return entries;
}

/// `count` tensors of `size` bytes, which all lie at the start of the source.
Entries repeated(const std::shared_ptr<CountingSource>& source, std::size_t count,
                 std::uint64_t size) {
  Entries entries;
  for (std::size_t key = 0; key < count; ++key)
    entries.push_back({key, std::to_string(key), stored_tensor({DType::u8, {size}}, source, 0)});
  return entries;
}

/// A failure only if it stays false for far longer than any machine needs.
bool soon(const std::function<bool()>& condition) {
  for (int turn = 0; turn < 6000 && !condition(); ++turn) std::this_thread::sleep_for(5ms);
  return condition();
}

/// With memory of each tensor's own, and with staging buffers.
class Prefetching : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    // A sanitizer starts a thread of its own with the first one.
    std::thread([] {}).join();
    std::this_thread::sleep_for(1ms);
    threads_before_ = thread_count();
  }
  void TearDown() override {
    EXPECT_EQ(lent, 0);
    EXPECT_TRUE(is_at_rest());
  }

  Prefetcher::Lend lend() {
    if (!GetParam()) return {};
    return [this] {
      const Buffer buffer = allocate(tile_bytes);
      ++lent;
      return Buffer{buffer.span, {buffer.span.data(), [this, buffer](const void*) { --lent; }}};
    };
  }

  static std::string take(Prefetcher& from, const Prefetcher::Entry& entry) {
    if (!GetParam()) return std::string(as_text(from.take(entry).span));
    std::string bytes;
    from.take(entry, [&](std::uint64_t offset, const Bytes& part) {
      EXPECT_EQ(offset, bytes.size());
      bytes += as_text(part.span);
    });
    return bytes;
  }

  bool is_at_rest() const {
    return soon([&] { return thread_count() <= threads_before_; });
  }
  static std::uint64_t budget() { return GetParam() ? 112 * mib : 192 * mib; }

  std::atomic<int> lent{0};

 private:
  std::ptrdiff_t threads_before_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, Prefetching, testing::Bool(),
                         [](const auto& info) { return info.param ? "Staged" : "Owned"; });

TEST_P(Prefetching, ThreadsThatTakeDropAndPauseInAnyOrderGetEveryByte) {
  const Entries entries = entries_of(sample_checkpoint(20 * mib));
  for (const unsigned seed : {1U, 2U, 3U}) {
    Prefetcher prefetcher(seed, lend());
    prefetcher.queue(entries);
    for_each_index(4, 4, [&](std::size_t thread) {
      Random random(std::uint64_t{seed} * 10 + thread);
      for (std::size_t turn = 0; turn < entries.size(); ++turn) {
        const std::uint64_t key = thread == 0 ? turn : random.between(0, entries.size() - 1);
        const std::uint64_t action = random.between(0, 9);
        if (action == 0) prefetcher.drop(key);
        if (action == 1) prefetcher.pause();
        if (action == 2) prefetcher.queue(entries);
        EXPECT_TRUE(same_bytes(take(prefetcher, entries[key]), contents(entries[key].tensor)));
      }
    });
  }
}

TEST_P(Prefetching, ASlowCallerHoldsItToTheBudgetAndNothingIsReadTwice) {
  const auto source = std::make_shared<CountingSource>(random_bytes(4 * mib));
  const Entries entries = repeated(source, 70, 4 * mib);
  Prefetcher prefetcher(0, lend());
  prefetcher.queue(entries);
  ASSERT_TRUE(is_at_rest());
  EXPECT_EQ(source->bytes_sent, budget() / 4);
  take(prefetcher, entries[0]);
  ASSERT_TRUE(is_at_rest());
  EXPECT_EQ(source->bytes_sent, budget() + 4 * mib);
  for (const auto& entry : std::span(entries).subspan(1)) take(prefetcher, entry);
  EXPECT_EQ(source->bytes_sent, entries.size() * 4 * mib);
}

TEST_P(Prefetching, AQueueThatIsLeftAloneGivesItsBudgetToOneInUse) {
  const auto source = std::make_shared<CountingSource>(random_bytes(4 * mib));
  const Entries entries = repeated(source, 130, 4 * mib);
  Prefetcher left(0, lend());
  left.queue(entries);
  take(left, entries[0]);
  ASSERT_TRUE(is_at_rest());

  Prefetcher used(0, lend());
  used.queue(entries);
  source->bytes_sent = 0;
  for (const auto& entry : std::span(entries).first(76)) take(used, entry);
  ASSERT_TRUE(is_at_rest());
  EXPECT_EQ(source->bytes_sent, 76 * (4 * mib) + budget());
  EXPECT_TRUE(same_bytes(take(left, entries[1]), contents(*source)));
}

TEST_P(Prefetching, SmallNeighboursCostOneRequestAndFailSeparately) {
  const auto source = std::make_shared<CountingSource>(random_bytes(100'000), network_depth);
  Entries entries;
  for (std::uint64_t key = 0; key < 100; ++key)
    entries.push_back(
        {key, std::to_string(key), stored_tensor({DType::u8, {1000}}, source, key * 1000)});
  Prefetcher prefetcher(0, lend());
  prefetcher.queue(entries);
  ASSERT_TRUE(is_at_rest());
  for (const auto& entry : entries) take(prefetcher, entry);
  EXPECT_EQ(source->requests, 1U);

  source->on_read = [](Range range) {
    if (range.offset == 7000) fail(ErrorCode::io, "a bad block");
  };
  prefetcher.queue(entries);
  ASSERT_TRUE(is_at_rest());
  EXPECT_TRUE(same_bytes(take(prefetcher, entries[6]), contents(entries[6].tensor)));
  EXPECT_EQ(error_of([&] { take(prefetcher, entries[7]); }).tensor(), "7");
  EXPECT_TRUE(same_bytes(take(prefetcher, entries[8]), contents(entries[8].tensor)));
}

TEST_P(Prefetching, DamageIsFoundInAnyPartOfALargeTensor) {
  Checkpoint model{.metadata = Metadata{{std::string(checksums_key), ""}}};
  model.tensors.add("a", byte_tensor(random_bytes(9 * mib)));
  model.tensors.add("b", byte_tensor(random_bytes(9 * mib, 2)));
  std::string file = serialized(model);
  file[file.size() - 5 * mib] ^= 1;
  const Entries entries = entries_of(SafetensorsFile(Bytes::of(file)).verifying().checkpoint());
  Prefetcher prefetcher(0, lend());
  prefetcher.queue(entries);
  EXPECT_TRUE(same_bytes(take(prefetcher, entries[0]), contents(model.tensors[0].tensor)));
  EXPECT_ERROR(corrupt, take(prefetcher, entries[1]));
  // A part of it, whose check is completed from the rest.
  const Tensor part = stored_tensor({DType::u8, {mib}}, entries[1].tensor.extent().value().source,
                                    file.size() - mib);
  EXPECT_ERROR(corrupt, take(prefetcher, {std::nullopt, "b", part}));
}

TEST_P(Prefetching, AnInterruptionAndAClearEndReadsThatHang) {
  const auto source = std::make_shared<CountingSource>(random_bytes(9 * mib), network_depth);
  std::atomic<int> hanging{0};
  source->on_read = [&](Range) {
    for (++hanging;; std::this_thread::sleep_for(1ms)) InterruptionScope::poll();
  };
  const Entries entries = repeated(source, 4, 9 * mib);
  Prefetcher prefetcher(0, lend());
  prefetcher.queue(entries);
  ASSERT_TRUE(soon([&] { return hanging >= 3; }));
  {
    const InterruptionScope ctrl_c([] { fail(ErrorCode::cancelled, "Ctrl-C"); });
    EXPECT_TRUE(mentions(error_of([&] { take(prefetcher, entries[0]); }), "Ctrl-C"));
  }
  prefetcher.clear();
  EXPECT_EQ(lent, 0);
}

TEST_P(Prefetching, ASourceThatWantsOrderHasOneReaderThatMovesForwards) {
  const auto source = std::make_shared<CountingSource>(random_bytes(30 * mib), 1);
  std::uint64_t next = 0;
  source->on_read = [&](Range range) {
    EXPECT_EQ(std::exchange(next, range.exclusive_end()), range.offset);
  };
  Entries entries;
  for (std::uint64_t key = 0; key < 6; ++key)
    entries.push_back({key, "", stored_tensor({DType::u8, {5 * mib}}, source, key * 5 * mib)});
  Prefetcher prefetcher(8, lend());
  prefetcher.queue(entries);
  for (const auto& entry : entries) take(prefetcher, entry);
  EXPECT_EQ(next, 30 * mib);
}

TEST_P(Prefetching, WithNoThreadsTheCallerReads) {
  const auto refuse = [](const std::function<void()>&) -> platform::Thread {
    throw std::system_error(EAGAIN, std::generic_category());
  };
  const auto usual = std::exchange(platform::resources().start_thread, refuse);
  const Entries entries = entries_of(sample_checkpoint(10 * mib));
  Prefetcher prefetcher(0, lend());
  prefetcher.queue(entries);
  for (const auto& entry : entries)
    EXPECT_TRUE(same_bytes(take(prefetcher, entry), contents(entry.tensor)));
  platform::resources().start_thread = usual;
}

}  // namespace
}  // namespace tensorkeep::test
