#include "core/tensor/tiles.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/tensor/read_batch.hpp"

namespace tensorkeep {
namespace {

constexpr std::uint64_t longest_last_tile = 16 * tile_bytes;

std::uint64_t end_of(const Placement& placement) {
  return placement.offset + placement.tensor.bytes();
}

/// The bytes of a tensor that fall in a tile, counted from the tensor's start.
Range part_in(const Tile& tile, const Placement& placement) {
  const std::uint64_t start = std::max(tile.range.offset, placement.offset);
  const std::uint64_t end = std::min(tile.range.exclusive_end(), end_of(placement));
  return {start - placement.offset, end - start};
}

}  // namespace

TileQueue::TileQueue(std::span<const Placement> placements, std::uint64_t total_bytes,
                     unsigned threads)
    : rest_(placements),
      grid_(64 * kib),
      tiles_in_round_(threads),
      share_left_(divide_up(total_bytes, threads)) {}

void TileQueue::start_round() {
  // Gaps among the placements can leave more than was reckoned.
  if (share_left_ == 0) return;
  const std::uint64_t wanted = share_left_ <= longest_last_tile
                                   ? share_left_
                                   : std::min(share_left_ / 10 * 7, longest_tile_bytes);
  size_ = round_up(wanted, grid_);
  share_left_ -= std::min(share_left_, size_);
}

std::optional<Tile> TileQueue::next() {
  const std::scoped_lock lock(mutex_);
  if (rest_.empty()) return std::nullopt;
  if (tiles_in_round_ > 0 && tiles_given_++ % tiles_in_round_ == 0) start_round();
  const std::uint64_t start = std::max(position_, rest_.front().offset);
  const std::uint64_t limit = round_down(start, grid_) + size_;
  std::size_t count = 1;
  while (count < rest_.size() && rest_[count].offset < limit) ++count;
  const std::uint64_t last_end = end_of(rest_[count - 1]);
  position_ = std::min(limit, last_end);
  const Tile tile{{start, position_ - start}, rest_.first(count)};
  rest_ = rest_.subspan(last_end > limit ? count - 1 : count);
  return tile;
}

std::uint64_t read_tile(const Tile& tile, std::span<std::byte> staging) {
  ReadBatch batch;
  std::uint64_t placed = 0;
  std::uint64_t staged = 0;
  for (const Placement& placement : tile.placements) {
    const Range part = part_in(tile, placement);
    std::span<std::byte> out;
    if (placement.memory != nullptr) {
      out = {placement.memory + part.offset, part.size};
    } else {
      const std::uint64_t at = placement.offset + part.offset - tile.range.offset;
      std::ranges::fill(staging.subspan(staged, at - staged), std::byte{0});
      out = staging.subspan(at, part.size);
      staged = at + part.size;
    }
    batch.add(placement.name, placement.tensor, part.offset, out);
    placed += part.size;
  }
  batch.flush();
  return placed;
}

void prepare_ahead(const Tile& tile, std::span<const Placement> all) {
  for (const Placement& next : all.subspan(&tile.placements.back() - all.data())) {
    bool is_free = true;
    if (next.tensor.bytes() > tile_bytes)
      read_as(next.name, [&] { is_free = next.tensor.prepare(); });
    if (is_free) return;
  }
}

std::optional<Bytes> view_tile(const Tile& tile) {
  if (tile.placements.size() != 1) return std::nullopt;
  const auto extent = tile.placements.front().tensor.extent();
  if (!extent) return std::nullopt;
  const Range part = part_in(tile, tile.placements.front());
  return extent->source->view({extent->range.offset + part.offset, part.size});
}

}  // namespace tensorkeep
