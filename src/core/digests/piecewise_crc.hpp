#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/digests/crc.hpp"
#include "tensorkeep/bytes.hpp"

namespace tensorkeep {

/// The CRC of bytes that many threads bring in any order, some of them twice.
class PiecewiseCrc {
 public:
  PiecewiseCrc(Crc kind, std::uint64_t size) : kind_(kind), size_(size) {}

  /// Scattered crumbs may be ignored; they stay `missing`.
  void add(std::uint64_t offset, std::span<const std::byte> bytes);
  /// Empty until every byte has come.
  std::optional<std::uint64_t> whole() const;
  /// Adding each of these, front to back, completes it.
  std::vector<Range> missing() const;

 private:
  struct Piece {
    std::uint64_t end;
    std::uint64_t crc;
  };
  using Pieces = std::map<std::uint64_t, Piece>;

  std::optional<Range> first_gap_in(Range range) const;
  bool is_crumb(Range range) const;
  void join_with_next(Pieces::iterator piece);

  Crc kind_;
  std::uint64_t size_;
  mutable std::mutex mutex_;
  Pieces pieces_;
};

}  // namespace tensorkeep
