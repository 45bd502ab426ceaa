#include <sched.h>

#include <thread>

#include "core/platform/pages.hpp"
#include "core/platform/threads.hpp"
#include "support/files.hpp"
#include "support/variable.hpp"
#include "tensorkeep/threads.hpp"

namespace tensorkeep::test {
namespace {

TEST(Cgroup, AQuotaIsRoundedUpToWholeCpus) {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/job\n");
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(platform::cpu_quota(root.path()), 3U);
}

TEST(Cgroup, TheTightestAncestorBinds) {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/a/b:c/d\n");
  root.write("sys/fs/cgroup/a/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/a/b:c/cpu.max", "200000 100000\n");
  root.write("sys/fs/cgroup/a/b:c/d/cpu.max", "max 100000\n");
  EXPECT_EQ(platform::cpu_quota(root.path()), 2U);
}

TEST(Cgroup, AVersionOneContainerFindsItsQuotaAtTheMountPoint) {
  const TempFolder root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/123\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/other/cpu.max", "1 1\n");
  EXPECT_EQ(platform::cpu_quota(root.path()), 4U);
}

TEST(Cgroup, TheTightestLimitOnMemoryBinds) {
  const TempFolder root;
  const std::uint64_t machine = platform::memory_limit(root.path());
  root.write("proc/self/cgroup", "4:memory:/old\n0::/a/b\n");
  root.write("sys/fs/cgroup/a/b/memory.max", "max\n");
  EXPECT_EQ(platform::memory_limit(root.path()), machine);
  root.write("sys/fs/cgroup/a/memory.max", "9000\n");
  EXPECT_EQ(platform::memory_limit(root.path()), 9000U);
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  EXPECT_EQ(platform::memory_limit(root.path()), 5000U);
}

TEST(Cgroup, MissingUnlimitedOrGarbledFilesSetNoLimit) {
  const TempFolder root;
  EXPECT_FALSE(platform::cpu_quota(root.path()));
  root.write("proc/self/cgroup", "0::/\n");
  for (const char* quota : {"max 100000", "-1 100000", "100000 0", "", "nonsense"}) {
    root.write("sys/fs/cgroup/cpu.max", quota);
    EXPECT_FALSE(platform::cpu_quota(root.path())) << quota;
  }
}

TEST(Affinity, TheDefaultNumberOfThreadsFollowsTheMask) {
  const ScopedVariable cleared("TENSORKEEP_THREADS", "");
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(num_threads(), 1U);
  }).join();
}

}  // namespace
}  // namespace tensorkeep::test
