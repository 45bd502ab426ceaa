#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "core/tensor/tiles.hpp"

namespace tensorkeep {

/// Lets many threads read the tiles of a sink that takes them only in order, and only from the
/// thread that made this. That thread writes what is ready whenever it asks for a tile.
class OrderedTiles {
 public:
  struct Task {
    Tile tile;
    std::uint64_t number;
  };

  /// At most `window` tiles are read and not yet written.
  OrderedTiles(TileQueue& tiles, Sink& sink, std::uint64_t window)
      : tiles_(tiles), sink_(sink), window_(window) {}

  /// Waits for room in the window.
  std::optional<Task> next();
  /// Returns the number of placed bytes.
  std::uint64_t read(const Task& task);
  /// Writes the rest, once every task has been read.
  void finish();

 private:
  struct ReadTile {
    std::uint64_t offset;
    Buffer bytes;
  };

  void write_ready(std::unique_lock<std::mutex>& lock);

  TileQueue& tiles_;
  Sink& sink_;
  std::uint64_t window_;
  std::thread::id writer_ = std::this_thread::get_id();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::uint64_t, ReadTile> ready_;
  std::uint64_t given_ = 0;
  std::uint64_t written_ = 0;
  bool has_ended_ = false;
};

}  // namespace tensorkeep
