#include <isa-l/crc.h>
#include <isa-l/crc64.h>

#include "core/digests/crc.hpp"
#include "core/digests/in_pieces.hpp"

namespace tensorkeep {

std::uint64_t crc_of(Crc kind, std::span<const std::byte> bytes, std::uint64_t before) {
  // ISA-L takes an `int` and a mutable pointer for CRC-32C, and leaves its inversions to us.
  std::uint64_t crc = before;
  in_pieces(bytes, [&](const std::byte* start, std::uint32_t size) {
    auto* data = const_cast<unsigned char*>(reinterpret_cast<const unsigned char*>(start));
    const auto narrow = static_cast<std::uint32_t>(crc);
    crc = kind == Crc::crc64   ? crc64_ecma_refl(crc, data, size)
          : kind == Crc::crc32 ? crc32_gzip_refl(narrow, data, size)
                               : ~crc32_iscsi(data, static_cast<int>(size), ~narrow);
  });
  return crc;
}

}  // namespace tensorkeep
