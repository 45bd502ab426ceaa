#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "core/base/interruption.hpp"
#include "core/base/pending_checks.hpp"
#include "core/base/workers.hpp"
#include "core/tensor/read_profile.hpp"

// What moving and measuring share: how many threads take how much at a time, and their loop.
namespace tensorkeep {

struct Demand {
  std::uint64_t bytes = 0;
  /// What each thread holds while it waits for a read. It bounds how many may wait.
  std::uint64_t thread_memory = 0;
  unsigned writes_in_flight = 0;
  /// As `TransferOptions::threads`.
  unsigned most_threads = 0;
};

struct Pace {
  unsigned threads = 1;
  /// What a thread takes at a time. It is more than a tile only if threads hold no memory.
  std::uint64_t task_bytes = tile_bytes;
  /// Each task costs a round trip, and no memory.
  bool is_by_request = false;
};

Pace choose_pace(const ReadProfile& profile, const Demand& demand);

/// One call's work, from its first read to its last check. It lives on the calling thread's stack,
/// and long waits on that thread report its progress, which may cancel them.
class Job {
 public:
  /// `options` must outlive the job.
  Job(std::uint64_t total_bytes, const TransferOptions& options);

  const TransferOptions& options() const { return options_; }

  /// Gives each task from `queue.next()`, which is thread-safe, to `work`, on up to `threads`
  /// threads. The first failure stops them all. A job may run several queues in turn.
  template <class Queue, class Work>
  void run(unsigned threads, Queue& queue, const Work& work) {
    const auto take_tasks = [&](unsigned worker, const std::atomic<bool>& stop) {
      const PendingChecks::Scope checks_wait(checks_);
      while (!stop) {
        const auto task = queue.next();
        if (!task) return;
        if (worker == 0) report();
        work(*task);
      }
    };
    threads_ = std::max(threads_, run_workers(threads, take_tasks));
  }

  /// Counts bytes as done, from any thread.
  void advance(std::uint64_t bytes) { done_ += bytes; }
  /// Tells the caller the progress, short of the end. For the calling thread only.
  void report() const;
  /// Completes the checksums that were read in part, and then reports the end, once.
  Stats finish();

 private:
  std::uint64_t total_;
  const TransferOptions& options_;
  std::atomic<std::uint64_t> done_{0};
  unsigned threads_ = 1;
  PendingChecks checks_;
  std::optional<InterruptionScope> interruption_;
};

}  // namespace tensorkeep
