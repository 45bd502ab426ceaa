#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorkeep {

/// For libraries that count bytes in 32 bits.
template <class Add>
void in_pieces(std::span<const std::byte> bytes, const Add& add) {
  while (!bytes.empty()) {
    const std::size_t size = std::min(bytes.size(), std::size_t{1} << 30U);
    add(bytes.data(), static_cast<std::uint32_t>(size));
    bytes = bytes.subspan(size);
  }
}

}  // namespace tensorkeep
