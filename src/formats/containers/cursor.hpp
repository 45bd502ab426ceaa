#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include "core/io/read_text.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Reads a source front to back. Nothing is allocated for a length that the source cannot hold.
class Cursor {
 public:
  explicit Cursor(std::shared_ptr<const Source> source, std::uint64_t position = 0);

  const std::shared_ptr<const Source>& source() const { return source_; }
  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return size_ - position_; }

  template <class T>
  T read(std::endian byte_order = std::endian::little) {
    std::array<char, sizeof(T)> bytes{};
    take(sizeof(T)).copy(bytes.data(), sizeof(T));
    if (byte_order != std::endian::little) std::ranges::reverse(bytes);
    return std::bit_cast<T>(bytes);
  }
  /// Seven bits in each byte, the lowest first.
  std::uint64_t varint();
  /// Valid until the next call.
  std::string_view take(std::uint64_t size);
  /// Up to the next line feed, which is dropped. Throws if that is further than `limit`.
  std::string line(std::uint64_t limit);
  Range skip(std::uint64_t size);

 private:
  void need(std::uint64_t size) const;
  std::string_view buffered() const;
  void fill(std::uint64_t at_least);

  std::shared_ptr<const Source> source_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
  std::string buffer_;
  std::uint64_t buffer_offset_ = 0;
};

}  // namespace tensorkeep
