#include "core/platform/threads.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <string>

#include "core/platform/system_calls_linux.hpp"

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
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::filesystem::path mount = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
    // Every ancestor's quota binds, and a container sees its own group at the mount point.
    for (std::filesystem::path level = std::filesystem::path(group).relative_path();;
         level = level.parent_path()) {
      if (const auto quota = quota_of(mount / level)) limit = std::min(*quota, limit.value_or(~0U));
      if (level.empty()) break;
    }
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

std::jthread start_thread(const std::function<void()>& work) {
  return resources().start_thread(work);
}

}  // namespace tensorkeep::platform
