#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

/// The placed bytes between two multiples of the queue's size.
struct Tile {
  /// From the first placed byte to the last.
  Range range;
  /// Those that reach into the range.
  std::span<const Placement> placements;
};

/// Hands out the tiles of a plan in ascending order, to many threads.
class TileQueue {
 public:
  /// `placements` must outlive the queue, and none may be empty.
  TileQueue(std::span<const Placement> placements, std::uint64_t size)
      : rest_(placements), size_(size) {}

  std::optional<Tile> next();

 private:
  std::mutex mutex_;
  std::span<const Placement> rest_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
};

/// Reads a tile into its placements' memory or, if they have none, into `staging`, which is as
/// large as the tile. Returns the number of placed bytes.
std::uint64_t read_tile(const Tile& tile, std::span<std::byte> staging);

/// Prepares the first tensor of the tile, or after it, that no other thread is preparing. So a
/// thread that would only wait for one to be inflated inflates the next.
void prepare_ahead(const Tile& tile, std::span<const Placement> all);

/// The tile's bytes with no copy, if they are one stretch of memory.
std::optional<Bytes> view_tile(const Tile& tile);

}  // namespace tensorkeep
