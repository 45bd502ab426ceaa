#include "core/base/workers.hpp"

#include <sched.h>

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <fstream>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "core/base/arithmetic.hpp"
#include "core/base/environment.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/resource_calls.hpp"
#include "tensorkeep/threads.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

// Memory bandwidth is spent long before this, and each thread holds scratch memory.
constexpr unsigned most_default_threads = 16;
constexpr unsigned waiting_threads_per_cpu = 8;

std::atomic<unsigned> configured_threads{0};

unsigned explicit_threads() {
  if (const unsigned count = configured_threads.load(); count > 0) return count;
  const std::string_view text = environment_variable("TENSORKEEP_THREADS");
  if (text.empty()) return 0;
  unsigned count = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), count);
  if (status != std::errc() || end != text.end()) {
    fail(ErrorCode::invalid_argument, "TENSORKEEP_THREADS must be a whole number, such as 4");
  }
  return count;
}

unsigned affinity_cpus() {
  std::array<cpu_set_t, 8> masks{};
  if (::sched_getaffinity(0, sizeof masks, masks.data()) != 0) {
    return std::max(1U, std::thread::hardware_concurrency());
  }
  return static_cast<unsigned>(CPU_COUNT_S(sizeof masks, masks.data()));
}

std::optional<unsigned> quota_of(const fs::path& group) {
  std::int64_t quota = 0;  // "max" and -1 mean no limit
  std::int64_t period = 0;
  if (std::ifstream unified(group / "cpu.max"); unified) {
    unified >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<unsigned>(divide_up(magnitude(quota), magnitude(period)));
}

}  // namespace

std::optional<unsigned> cgroup_cpu_limit(const fs::path& root) {
  std::optional<unsigned> limit;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, id, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const fs::path mount = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
    // Every ancestor's quota binds, and a container sees its own group at the mount point.
    for (fs::path level = fs::path(group).relative_path();; level = level.parent_path()) {
      if (const auto quota = quota_of(mount / level)) limit = std::min(*quota, limit.value_or(~0U));
      if (level.empty()) break;
    }
  }
  return limit;
}

unsigned num_threads() {
  if (const unsigned count = explicit_threads(); count > 0) return count;
  // Not a guarded static: its lock could be held across another thread's fork.
  static std::atomic<unsigned> quota{0};
  if (quota == 0) quota = cgroup_cpu_limit("/").value_or(most_default_threads);
  return std::min({affinity_cpus(), quota.load(), most_default_threads});
}

void set_num_threads(unsigned count) noexcept { configured_threads = count; }

unsigned worker_count(unsigned requested, unsigned depth) {
  const unsigned cap = explicit_threads();
  if (cap > 0) return requested > 0 ? std::min(requested, cap) : cap;
  if (requested > 0) return requested;
  const unsigned computing = num_threads();
  if (depth >= network_depth) return std::max(computing, depth);
  return std::max(computing, std::min(depth, computing * waiting_threads_per_cpu));
}

unsigned run_workers(unsigned count, const Work& work) {
  std::atomic<bool> stop{false};
  std::exception_ptr failure;
  std::mutex mutex;
  std::condition_variable has_ended;
  std::size_t ended = 0;
  // The first failure is the one to report, and ends the waits of every worker.
  const auto check_stop = [&] {
    if (stop) fail(ErrorCode::cancelled, "another thread failed");
  };
  const auto attempt = [&](const auto& action) {
    try {
      const InterruptionScope scope(check_stop);
      action();
    } catch (const abi::__forced_unwind&) {
      stop = true;
      throw;
    } catch (...) {
      if (!stop.exchange(true)) failure = std::current_exception();
    }
  };
  const auto guarded = [&](unsigned worker) {
    attempt([&] { work(worker, stop); });
    const std::scoped_lock lock(mutex);
    ++ended;
    has_ended.notify_one();
  };
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned worker = 1; worker < count; ++worker) {
    try {
      threads.push_back(resources().start_thread([&guarded, worker] { guarded(worker); }));
    } catch (const std::exception&) {
      break;  // those that did start share the work
    }
  }
  const auto started = static_cast<unsigned>(threads.size()) + 1;
  attempt([&] {
    work(0, stop);
    const std::chrono::milliseconds period(interruption_milliseconds);
    std::unique_lock lock(mutex);
    while (!has_ended.wait_for(lock, period, [&] { return ended == threads.size(); })) {
      lock.unlock();
      InterruptionScope::poll();
      lock.lock();
    }
  });
  threads.clear();
  if (failure) std::rethrow_exception(failure);
  return started;
}

void for_each_index(std::size_t count, unsigned threads,
                    const std::function<void(std::size_t index)>& each) {
  std::atomic<std::size_t> next{0};
  run_workers(static_cast<unsigned>(std::clamp<std::size_t>(count, 1, threads)),
              [&](unsigned, const std::atomic<bool>& stop) {
                for (std::size_t at = next++; at < count && !stop; at = next++) each(at);
              });
}

}  // namespace tensorkeep
