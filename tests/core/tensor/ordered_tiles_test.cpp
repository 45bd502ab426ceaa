#include <condition_variable>
#include <thread>

#include "core/base/text.hpp"
#include "core/base/workers.hpp"
#include "core/tensor/passing_sink.hpp"
#include "support/data.hpp"
#include "support/expect.hpp"

namespace tensorkeep::test {
namespace {

/// Its first tile is read only once the third has been, so one thread alone would never finish.
class OvertakenSource final : public Source {
 public:
  std::string name() const override { return ""; }
  std::uint64_t size() const override { return bytes.size(); }
  unsigned depth(Range /*range*/) const override { return network_depth; }

  void read(std::span<const ReadRequest> requests) const override {
    for (const auto& [offset, out] : requests) {
      if (offset == fails_at) throw Error(ErrorCode::io, "unreadable");
      std::unique_lock lock(mutex_);
      furthest = std::max(furthest.load(), offset);
      changed_.notify_all();
      if (offset == 0) changed_.wait(lock, [&] { return furthest >= 2 * tile_bytes; });
      lock.unlock();
      bytes.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
    }
  }

  std::string bytes = random_bytes(12 * tile_bytes + 5);
  std::uint64_t fails_at = UINT64_MAX;
  mutable std::atomic<std::uint64_t> furthest{0};

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
};

class OrderedTransfer : public testing::Test {
 protected:
  void run(const PassingSink::Take& take) const {
    const Placement all{stored_tensor({DType::u8, {source->size()}}, source, 0)};
    PassingSink sink({{all}, {.in_order = true, .depth = 2, .write_bytes = tile_bytes}}, take);
    transfer({}, sink, {.threads = 3});
  }

  std::shared_ptr<OvertakenSource> source = std::make_shared<OvertakenSource>();
};

TEST_F(OrderedTransfer, ThreadsReadALittleAheadAndTheCallerWritesInOrder) {
  std::string written;
  run([&, caller = std::this_thread::get_id()](std::uint64_t offset, auto bytes) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    EXPECT_EQ(offset, written.size());
    EXPECT_LT(source->furthest, offset + 7 * tile_bytes);
    written += as_text(bytes);
  });
  EXPECT_TRUE(written == source->bytes);
}

TEST_F(OrderedTransfer, AFailureOnEitherSideEndsEveryWait) {
  EXPECT_ERROR(unavailable,
               run([](std::uint64_t, auto) { throw Error(ErrorCode::unavailable, ""); }));
  source->fails_at = 3 * tile_bytes;
  EXPECT_ERROR(io, run([](std::uint64_t offset, auto) { EXPECT_LT(offset, 3 * tile_bytes); }));
}

}  // namespace
}  // namespace tensorkeep::test
