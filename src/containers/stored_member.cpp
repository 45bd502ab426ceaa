#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "containers/crc.hpp"
#include "containers/zip_member.hpp"

namespace tensorkeep {
namespace {

struct CrcKind {
  std::uint32_t (*of)(std::span<const std::byte> bytes);
  std::uint32_t (*combine)(std::uint32_t left, std::uint32_t right, std::uint64_t right_size);
};

constexpr CrcKind zip_crc{
    [](std::span<const std::byte> bytes) {
      return libdeflate_crc32(0, bytes.data(), bytes.size());
    },
    [](std::uint32_t left, std::uint32_t right, std::uint64_t size) {
      return static_cast<std::uint32_t>(crc32_combine(left, right, static_cast<z_off_t>(size)));
    }};

/// The CRC of bytes that many threads read in any order, some of them twice.
class PiecewiseCrc {
 public:
  PiecewiseCrc(CrcKind kind, std::uint64_t size) : kind_(kind), size_(size) {}

  /// Returns the CRC of the whole if these bytes complete it.
  std::optional<std::uint32_t> add(std::uint64_t offset, std::span<const std::byte> bytes) {
    std::optional<std::uint32_t> whole;
    for (const Range part : claim({offset, bytes.size()})) {
      whole = finish(part.offset, kind_.of(bytes.subspan(part.offset - offset, part.size)));
    }
    return whole;
  }

  std::vector<Range> missing() {
    const std::scoped_lock lock(mutex_);
    return gaps_in({0, size_});
  }

 private:
  struct Piece {
    std::uint64_t end;
    /// Empty while a thread computes it.
    std::optional<std::uint32_t> crc;
  };
  using Pieces = std::map<std::uint64_t, Piece>;

  std::vector<Range> gaps_in(Range range) const {
    std::vector<Range> gaps;
    std::uint64_t at = range.offset;
    auto piece = pieces_.upper_bound(at);
    if (piece != pieces_.begin()) at = std::max(at, std::prev(piece)->second.end);
    for (; piece != pieces_.end() && piece->first < range.exclusive_end(); ++piece) {
      if (at < piece->first) gaps.push_back({at, piece->first - at});
      at = piece->second.end;
    }
    if (at < range.exclusive_end()) gaps.push_back({at, range.exclusive_end() - at});
    return gaps;
  }

  /// The scattered crumbs of a strided read would take more memory than they are worth. A few are
  /// kept: threads that read a whole tensor in short rows leave them, and join them soon.
  bool is_crumb(Range range) const {
    if (pieces_.size() < 256) return false;
    if (range.size >= 4 * kib || range.offset == 0 || range.exclusive_end() == size_) return false;
    const auto next = pieces_.upper_bound(range.exclusive_end());
    return next == pieces_.begin() || std::prev(next)->second.end < range.offset;
  }

  std::vector<Range> claim(Range range) {
    const std::scoped_lock lock(mutex_);
    if (is_crumb(range)) return {};
    std::vector<Range> parts = gaps_in(range);
    for (const Range part : parts) pieces_.emplace(part.offset, Piece{part.exclusive_end()});
    return parts;
  }

  std::optional<std::uint32_t> finish(std::uint64_t offset, std::uint32_t crc) {
    const std::scoped_lock lock(mutex_);
    const auto piece = pieces_.find(offset);
    piece->second.crc = crc;
    join_with_next(piece);
    if (piece != pieces_.begin()) join_with_next(std::prev(piece));
    const auto& [start, first] = *pieces_.begin();
    return start == 0 && first.end == size_ ? first.crc : std::nullopt;
  }

  void join_with_next(Pieces::iterator piece) {
    const auto next = std::next(piece);
    if (next == pieces_.end() || next->first != piece->second.end) return;
    Piece& left = piece->second;
    const Piece& right = next->second;
    if (!left.crc || !right.crc) return;
    left = {right.end, kind_.combine(*left.crc, *right.crc, right.end - left.end)};
    pieces_.erase(next);
  }

  CrcKind kind_;
  std::uint64_t size_;
  std::mutex mutex_;
  Pieces pieces_;
};

class StoredMember final : public ZipMember {
 public:
  StoredMember(std::shared_ptr<const Source> data, CrcKind kind, std::optional<std::uint32_t> crc)
      : data_(std::move(data)), expected_(crc), crc_(kind, data_->size()) {}

  std::string name() const override { return data_->name(); }
  std::uint64_t size() const override { return data_->size(); }
  ReadHints hints() const override { return data_->hints(); }
  unsigned depth(Range range) const override { return data_->depth(range); }

  void read(std::span<const ReadRequest> requests) const override {
    data_->read(requests);
    for (const ReadRequest& request : requests) check(request.offset, request.out);
  }

  void scan(Range range, const Visitor& visit) const override {
    std::uint64_t offset = range.offset;
    data_->scan(range, [&](std::span<const std::byte> piece) {
      check(std::exchange(offset, offset + piece.size()), piece);
      visit(piece);
    });
  }

  void verify() const override {
    if (!expected_) return;
    for (const Range gap : crc_.missing()) scan(gap, [](auto) {});
    if (damaged_) fail_crc();
  }

 private:
  void check(std::uint64_t offset, std::span<const std::byte> bytes) const {
    if (!expected_) return;
    if (const auto whole = crc_.add(offset, bytes); whole && whole != expected_) damaged_ = true;
    if (damaged_) fail_crc();
  }

  std::shared_ptr<const Source> data_;
  std::optional<std::uint32_t> expected_;
  mutable PiecewiseCrc crc_;
  mutable std::atomic<bool> damaged_{false};
};

}  // namespace

void ZipMember::fail_crc() const {
  throw Error(ErrorCode::corrupt,
              "its bytes do not match their CRC, so the file is damaged. Download or copy it again")
      .in_file(name());
}

std::shared_ptr<const ZipMember> stored_member(std::shared_ptr<const Source> data,
                                               std::uint32_t crc) {
  return std::make_shared<StoredMember>(std::move(data), zip_crc,
                                        crc != 0 ? std::optional(crc) : std::nullopt);
}

std::shared_ptr<const ZipMember> crc32c_member(std::shared_ptr<const Source> data,
                                               std::uint32_t crc) {
  return std::make_shared<StoredMember>(std::move(data), CrcKind{crc32c, crc32c_combine}, crc);
}

}  // namespace tensorkeep
