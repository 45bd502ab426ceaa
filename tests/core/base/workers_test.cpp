#include "core/base/workers.hpp"

#include <thread>

#include "support/expect.hpp"
#include "support/variable.hpp"
#include "tensorkeep/threads.hpp"

namespace tensorkeep::test {
namespace {

class Threads : public testing::Test {
 protected:
  void TearDown() override { set_num_threads(0); }

 private:
  ScopedVariable cleared_{"TENSORKEEP_THREADS", ""};
};

TEST_F(Threads, TheSetterWinsOverTheVariable) {
  const ScopedVariable variable("TENSORKEEP_THREADS", "37");
  set_num_threads(5);
  EXPECT_EQ(num_threads(), 5U);
  set_num_threads(0);
  EXPECT_EQ(num_threads(), 37U);
}

TEST_F(Threads, AVariableThatIsNoNumberIsRefused) {
  for (const char* text : {"many", "-1", "2x", "99999999999"}) {
    const ScopedVariable variable("TENSORKEEP_THREADS", text);
    EXPECT_TRUE(mentions(error_of(num_threads), "TENSORKEEP_THREADS")) << text;
  }
}

TEST_F(Threads, ASlowDeviceGetsMoreThreadsThanCpus) {
  EXPECT_EQ(worker_count(0, 0), num_threads());
  EXPECT_EQ(worker_count(0, num_threads() + 3), num_threads() + 3);
}

TEST_F(Threads, NoNumberThatTheUserGaveIsExceeded) {
  EXPECT_EQ(worker_count(3, 16), 3U);
  set_num_threads(2);
  EXPECT_EQ(worker_count(0, 16), 2U);
  EXPECT_EQ(worker_count(1, 16), 1U);
  EXPECT_EQ(worker_count(8, 16), 2U);
}

TEST(Workers, AnExceptionOnAnyOfThemStopsTheRestAndReachesTheCaller) {
  for (const unsigned thrower : {0U, 2U}) {
    const auto work = [&](unsigned worker, const std::atomic<bool>& stop) {
      if (worker == thrower) throw Error(ErrorCode::unavailable, "gone");
      while (!stop) std::this_thread::yield();
    };
    EXPECT_ERROR(unavailable, run_workers(4, work));
  }
}

}  // namespace
}  // namespace tensorkeep::test
