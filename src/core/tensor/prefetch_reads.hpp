#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/base/pending_checks.hpp"
#include "core/tensor/prefetcher.hpp"

// The reads that a `Prefetcher` is made of.
namespace tensorkeep::prefetch {

/// What one thread reads at a time: a stretch of one tensor, or several small ones. It counts
/// against the budget for as long as it lives.
struct Read {
  Read(std::atomic<std::uint64_t>& held, std::uint64_t bytes) : total(held), cost(bytes) {
    total += cost;
  }
  Read(const Read&) = delete;
  Read& operator=(const Read&) = delete;
  ~Read() {
    staging = {};
    total -= cost;
  }

  std::atomic<std::uint64_t>& total;
  std::uint64_t cost;
  /// Whether its tensor was queued, so that the program is likely to want its neighbours too.
  bool is_among_others = false;
  bool is_from_network = false;
  /// Until it is set, the members below are the reading thread's.
  std::atomic<bool> is_done{false};
  Buffer staging;
  std::exception_ptr failure;
  /// The failure may be a neighbour's, or come from holding what was read ahead.
  bool is_worth_retrying = false;
};

/// A stretch of a tensor, and its place in the staging buffer.
struct Stretch {
  Range range;
  std::uint64_t staged_at = 0;
};

struct Item {
  Item(Prefetcher::Entry wanted, std::uint64_t position)
      : entry(std::move(wanted)), place(position) {}

  std::uint64_t bytes() const { return entry.tensor.bytes(); }

  const Prefetcher::Entry entry;
  /// In the queue.
  const std::uint64_t place;
  std::atomic<bool> is_cancelled{false};
  PendingChecks checks;
  std::mutex allocating;
  Buffer memory;

  // The background's lock guards these.
  /// How many of its first bytes have been given to reads.
  std::uint64_t assigned = 0;
  std::uint64_t started_at = 0;
  bool was_queued = false;
  /// Those that the caller has not had yet, in order.
  std::list<std::pair<Stretch, std::shared_ptr<Read>>> reads;
};

using Parts = std::vector<std::pair<std::shared_ptr<Item>, Stretch>>;

/// Throws if the caller has cancelled it.
void check_wanted(const Item& item);

/// Does the read, and leaves any failure in it. A long wait ends once nobody else holds `read`.
void perform(const std::shared_ptr<Read>& read, const Parts& parts, const Prefetcher::Lend& lend);

}  // namespace tensorkeep::prefetch
