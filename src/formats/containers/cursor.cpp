#include "formats/containers/cursor.hpp"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.hpp"
#include "core/base/text.hpp"

namespace tensorkeep {

Cursor::Cursor(std::shared_ptr<const Source> source, std::uint64_t position)
    : source_(std::move(source)), size_(source_->size()) {
  skip(position);
}

void Cursor::need(std::uint64_t size) const {
  if (size <= remaining()) return;
  throw make_error(ErrorCode::corrupt,
                   "it is cut off: {} bytes should follow at offset {}, and {} do. Download or "
                   "save it again",
                   with_commas(size), with_commas(position_), with_commas(remaining()))
      .in_file(source_->name());
}

std::string_view Cursor::buffered() const {
  return std::string_view(buffer_).substr(
      std::min<std::uint64_t>(position_ - buffer_offset_, buffer_.size()));
}

void Cursor::fill(std::uint64_t at_least) {
  need(at_least);
  // Growing from little suits both a short header and a long pickle.
  const std::uint64_t ahead = std::clamp<std::uint64_t>(2 * buffer_.size(), 512, 64 * kib);
  const std::size_t kept = buffered().size();
  buffer_.erase(0, buffer_.size() - kept);
  buffer_offset_ = position_;
  buffer_.resize(std::min(std::max(at_least, ahead), remaining()));
  source_->read_at(position_ + kept, std::as_writable_bytes(std::span(buffer_)).subspan(kept));
}

std::string_view Cursor::take(std::uint64_t size) {
  if (buffered().size() < size) fill(size);
  const std::string_view bytes = buffered().substr(0, size);
  position_ += size;
  return bytes;
}

std::string Cursor::line(std::uint64_t limit) {
  std::string text;
  for (std::size_t end = std::string_view::npos; end == std::string_view::npos;) {
    if (buffered().empty()) fill(1);
    end = buffered().find('\n');
    text += take(std::min(end, buffered().size()));
    if (text.size() > limit) {
      fail(ErrorCode::limit_exceeded, "a line of text has more than {} bytes", with_commas(limit));
    }
  }
  ++position_;
  return text;
}

Range Cursor::skip(std::uint64_t size) {
  need(size);
  return {std::exchange(position_, position_ + size), size};
}

std::uint64_t Cursor::varint() {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = read<std::uint8_t>();
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail_damaged("the number before offset {} has no end", with_commas(position_));
}

}  // namespace tensorkeep
