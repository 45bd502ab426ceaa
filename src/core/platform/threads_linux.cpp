#include "core/platform/threads.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <thread>

#include "core/platform/control_groups_linux.hpp"

namespace tensorkeep::platform {
namespace {

std::optional<unsigned> quota_of(const std::filesystem::path& group) {
  std::int64_t quota = 0;  // "max" and -1 mean no limit
  std::int64_t period = 0;
  if (std::ifstream unified(group / "cpu.max"); unified) {
    unified >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<unsigned>((quota - 1) / period + 1);
}

}  // namespace

std::optional<unsigned> cpu_quota(const std::filesystem::path& root) {
  std::optional<unsigned> limit;
  for (const std::filesystem::path& group : control_groups(root, "cpu")) {
    if (const auto quota = quota_of(group)) limit = std::min(*quota, limit.value_or(~0U));
  }
  return limit;
}

unsigned allowed_cpus() {
  std::array<cpu_set_t, 8> masks{};
  if (::sched_getaffinity(0, sizeof masks, masks.data()) != 0) {
    return std::max(1U, std::thread::hardware_concurrency());
  }
  return static_cast<unsigned>(CPU_COUNT_S(sizeof masks, masks.data()));
}

}  // namespace tensorkeep::platform
