#include <isa-l/crc.h>
#include <isa-l/crc64.h>

#include <algorithm>

#include "core/digests/crc.hpp"

namespace tensorkeep {

std::uint64_t crc_of(Crc kind, std::span<const std::byte> bytes, std::uint64_t before) {
  // ISA-L takes an `int` and a mutable pointer for CRC-32C, and leaves its inversions to us.
  constexpr std::size_t longest = std::size_t{1} << 30U;
  std::uint64_t crc = before;
  while (!bytes.empty()) {
    auto* data = const_cast<unsigned char*>(reinterpret_cast<const unsigned char*>(bytes.data()));
    const std::size_t size = std::min(bytes.size(), longest);
    const auto narrow = static_cast<std::uint32_t>(crc);
    crc = kind == Crc::crc64   ? crc64_ecma_refl(crc, data, size)
          : kind == Crc::crc32 ? crc32_gzip_refl(narrow, data, size)
                               : ~crc32_iscsi(data, static_cast<int>(size), ~narrow);
    bytes = bytes.subspan(size);
  }
  return crc;
}

}  // namespace tensorkeep
