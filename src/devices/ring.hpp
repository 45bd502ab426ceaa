#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>

#include "devices/pinned_pool.hpp"

namespace tensorkeep {

/// Pinned buffers of `tile_bytes`, and the copies between them and a device. Safe to share among
/// threads. A buffer is lent again only once the copies that use it have ended.
class Ring {
 public:
  explicit Ring(const DeviceStream& target);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  const DeviceStream& target() const { return target_; }

  /// Waits for a buffer. Dropping the result gives it back, with its copies still in flight.
  Buffer lend();
  /// `bytes` lie in a lent buffer.
  void start_upload(std::uint64_t address, std::span<const std::byte> bytes) const;
  void download(std::uint64_t address, std::span<std::byte> out);
  void wait_for_all() const;

 private:
  struct Slot {
    Buffer memory;
    void* event = nullptr;
    /// The status of recording the event behind the last copies.
    int record_status = 0;
  };

  Slot& take();
  void give_back(Slot& slot) noexcept;

  DeviceStream target_;
  DeviceContext context_;
  std::shared_ptr<PinnedPool> pool_;

  std::mutex mutex_;
  std::condition_variable returned_;
  std::deque<Slot> slots_;
  /// The longest idle first.
  std::deque<Slot*> idle_;
};

}  // namespace tensorkeep
