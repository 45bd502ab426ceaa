#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "devices/device_context.hpp"

namespace tensorkeep {

/// A process's pinned memory, which every device of one kind can copy to and from. Pinning is
/// slower than copying, so what is given back is lent again. Safe to share among threads.
class PinnedPool : public std::enable_shared_from_this<PinnedPool> {
 public:
  /// The pool ends with its last user, unless it is kept.
  static std::shared_ptr<PinnedPool> of(const DeviceStream& stream);
  /// From now on, a pool lasts until `release`.
  static void keep_between_uses();
  /// Lets the pools end with their present users.
  static void release();

  explicit PinnedPool(const DeviceStream& stream);
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;
  ~PinnedPool();

  /// A buffer of `tile_bytes`. No copy may be using it when it is dropped.
  Buffer lend_tile();
  /// The same for a buffer of any size, of which the pool keeps one. Empty if there is no room.
  Buffer lend_block(std::uint64_t size);
  /// Whether so many tiles are out that their holders should give them back soon.
  bool is_short() const;

 private:
  using Memory = std::span<std::byte>;

  int allocate(Memory& memory, std::uint64_t size) const;
  void free(Memory memory) const;
  Buffer loan_of(Memory memory, Memory (PinnedPool::*take_back)(Memory));
  // These return what the pool does not keep.
  Memory take_back_tile(Memory tile);
  Memory take_back_block(Memory block);

  DeviceContext context_;
  std::int64_t process_;
  mutable std::mutex mutex_;
  std::vector<Memory> idle_tiles_;
  std::size_t lent_tiles_ = 0;
  Memory idle_block_;
};

}  // namespace tensorkeep
