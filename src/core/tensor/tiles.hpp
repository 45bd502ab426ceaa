#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>

#include "tensorkeep/transfer.hpp"

namespace tensorkeep {

inline constexpr std::uint64_t longest_tile_bytes = 64 * tile_bytes;

/// The placed bytes of one stretch of a sink's address space.
struct Tile {
  /// From the first placed byte to the last.
  Range range;
  /// Those that reach into the range.
  std::span<const Placement> placements;
};

/// Hands out the tiles of a plan in ascending order, to many threads.
class TileQueue {
 public:
  /// `placements` must outlive the queue, and none may be empty. Each tile lies between two
  /// multiples of `size`.
  TileQueue(std::span<const Placement> placements, std::uint64_t size)
      : rest_(placements), size_(size), grid_(size) {}
  /// For reads from a network into memory, where each tile costs a round trip. Tiles start long,
  /// and get shorter towards the end, so that a slow connection does not hold up the rest for long.
  TileQueue(std::span<const Placement> placements, std::uint64_t total_bytes, unsigned threads);

  std::optional<Tile> next();

 private:
  /// Sets the size of the next tile for each thread.
  void start_round();

  std::mutex mutex_;
  std::span<const Placement> rest_;
  std::uint64_t size_ = 0;
  /// Tiles end on multiples of it.
  std::uint64_t grid_;
  std::uint64_t position_ = 0;
  /// 0 if all tiles have one size.
  unsigned tiles_in_round_ = 0;
  std::uint64_t tiles_given_ = 0;
  /// What each thread has still to take.
  std::uint64_t share_left_ = 0;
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
