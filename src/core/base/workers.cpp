#include "core/base/workers.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/environment.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/platform/threads.hpp"
#include "tensorkeep/threads.hpp"

namespace tensorkeep {
namespace {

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

}  // namespace

unsigned num_threads() {
  if (const unsigned count = explicit_threads(); count > 0) return count;
  // Not a guarded static: its lock could be held across another thread's fork.
  static std::atomic<unsigned> quota{0};
  if (quota == 0) quota = platform::cpu_quota("/").value_or(most_default_threads);
  return std::min({platform::allowed_cpus(), quota.load(), most_default_threads});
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
    } catch (const platform::ThreadExit&) {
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
  std::vector<platform::Thread> threads;
  threads.reserve(count);
  for (unsigned worker = 1; worker < count; ++worker) {
    try {
      threads.push_back(platform::start_thread([&guarded, worker] { guarded(worker); }));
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
