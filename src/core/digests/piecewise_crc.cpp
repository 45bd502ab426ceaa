#include "core/digests/piecewise_crc.hpp"

#include <algorithm>

#include "core/base/arithmetic.hpp"

namespace tensorkeep {

std::optional<Range> PiecewiseCrc::first_gap_in(Range range) const {
  // Pieces that touch are always joined, so a gap follows each.
  const auto next = pieces_.upper_bound(range.offset);
  std::uint64_t start = range.offset;
  std::uint64_t end = range.exclusive_end();
  if (next != pieces_.begin()) start = std::max(start, std::prev(next)->second.end);
  if (next != pieces_.end()) end = std::min(end, next->first);
  return start < end ? std::optional<Range>({start, end - start}) : std::nullopt;
}

// The crumbs of a strided read would take more memory than they are worth. A few are kept: threads
// that read a whole tensor in short rows leave them, and join them soon.
bool PiecewiseCrc::is_crumb(Range range) const {
  if (pieces_.size() < 256) return false;
  if (range.size >= 4 * kib || range.offset == 0 || range.exclusive_end() == size_) return false;
  const auto next = pieces_.upper_bound(range.exclusive_end());
  return next == pieces_.begin() || std::prev(next)->second.end < range.offset;
}

void PiecewiseCrc::join_with_next(Pieces::iterator piece) {
  const auto next = std::next(piece);
  if (next == pieces_.end() || next->first != piece->second.end) return;
  Piece& left = piece->second;
  const Piece& right = next->second;
  left = {right.end, combine_crcs(kind_, left.crc, right.crc, right.end - left.end)};
  pieces_.erase(next);
}

void PiecewiseCrc::add(std::uint64_t offset, std::span<const std::byte> bytes) {
  const Range range{offset, bytes.size()};
  std::unique_lock lock(mutex_);
  if (is_crumb(range)) return;
  while (const auto gap = first_gap_in(range)) {
    lock.unlock();
    const std::uint64_t crc = crc_of(kind_, bytes.subspan(gap->offset - offset, gap->size));
    lock.lock();
    if (first_gap_in(*gap) != gap) continue;  // another thread brought some of it meanwhile
    const auto piece = pieces_.emplace(gap->offset, Piece{gap->exclusive_end(), crc}).first;
    join_with_next(piece);
    if (piece != pieces_.begin()) join_with_next(std::prev(piece));
  }
}

std::optional<std::uint64_t> PiecewiseCrc::whole() const {
  const std::scoped_lock lock(mutex_);
  if (first_gap_in({0, size_})) return std::nullopt;
  return pieces_.empty() ? 0 : pieces_.begin()->second.crc;
}

std::vector<Range> PiecewiseCrc::missing() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Range> gaps;
  std::uint64_t at = 0;
  while (const auto gap = first_gap_in({at, size_ - at})) {
    gaps.push_back(*gap);
    at = gap->exclusive_end();
  }
  return gaps;
}

}  // namespace tensorkeep
