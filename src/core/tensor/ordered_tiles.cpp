#include "core/tensor/ordered_tiles.hpp"

#include <chrono>

#include "core/base/interruption.hpp"

namespace tensorkeep {

std::optional<OrderedTiles::Task> OrderedTiles::next() {
  const bool is_writer = std::this_thread::get_id() == writer_;
  std::unique_lock lock(mutex_);
  while (!has_ended_) {
    if (is_writer) write_ready(lock);
    if (given_ < written_ + window_) {
      if (const auto tile = tiles_.next()) return Task{*tile, given_++};
      has_ended_ = true;
      changed_.notify_all();
      break;
    }
    const auto period = std::chrono::milliseconds(interruption_milliseconds);
    if (changed_.wait_for(lock, period) == std::cv_status::no_timeout) continue;
    lock.unlock();
    InterruptionScope::poll();
    lock.lock();
  }
  return std::nullopt;
}

std::uint64_t OrderedTiles::read(const Task& task) {
  Buffer bytes = allocate(task.tile.range.size);
  const std::uint64_t placed = read_tile(task.tile, bytes.span);
  const std::scoped_lock lock(mutex_);
  ready_.emplace(task.number, ReadTile{task.tile.range.offset, std::move(bytes)});
  changed_.notify_all();
  return placed;
}

void OrderedTiles::finish() {
  std::unique_lock lock(mutex_);
  write_ready(lock);
}

void OrderedTiles::write_ready(std::unique_lock<std::mutex>& lock) {
  while (auto tile = ready_.extract(written_)) {
    lock.unlock();
    sink_.write(tile.mapped().offset, tile.mapped().bytes.span);
    tile = {};
    InterruptionScope::poll();
    lock.lock();
    ++written_;
    changed_.notify_all();
  }
}

}  // namespace tensorkeep
