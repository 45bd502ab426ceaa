#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/base/per_process.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// Reads tensors in the background, before a caller takes them one at a time. All the prefetchers
/// of a process share one budget, and what nobody takes makes room for what somebody does. So
/// queuing is only a hint: any tensor can be taken, and one that was not read yet is read then.
///
/// Safe to share among threads. In a forked child, its queue is empty.
class Prefetcher {
 public:
  /// Gives a buffer of `tile_bytes`, such as a pinned one.
  using Lend = std::function<Buffer()>;
  /// Takes the bytes from `offset` in the tensor. They count against the budget while it has them.
  using Deliver = std::function<void(std::uint64_t offset, Bytes bytes)>;

  struct Entry {
    /// The caller's number for it, by which `take` finds what was queued.
    std::optional<std::uint64_t> key;
    std::string name;
    Tensor tensor;
  };

  /// With `lend`, tensors are staged in its buffers, and otherwise get memory of their own.
  /// `threads` is as in `TransferOptions`.
  explicit Prefetcher(unsigned threads = 0, Lend lend = {});
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  /// They are read in this order, from the one that was last taken. Each needs a key.
  void queue(std::vector<Entry> entries);
  bool holds(std::uint64_t key) const;
  void drop(std::uint64_t key);

  /// For a prefetcher with no `lend`.
  Buffer take(const Entry& entry);
  /// For one with `lend`. The parts come in order, on this thread.
  void take(const Entry& entry, const Deliver& deliver);

  /// Makes those that other threads are in throw `cancelled`.
  void cancel_takes();

  /// Frees what was read ahead, and reads no more until the next `take`. It waits for the reads
  /// under way, unless another thread is in `take` or their source wants order.
  void pause();
  /// The same, but it empties the queue, and waits for any source.
  void clear();

 private:
  class Queue;

  unsigned threads_;
  Lend lend_;
  PerProcess<Queue> queue_;
};

}  // namespace tensorkeep
