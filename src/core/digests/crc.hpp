#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorkeep {

enum class Crc : std::uint8_t {
  /// Zip's and gzip's.
  crc32,
  /// Castagnoli's.
  crc32c,
  /// xz's: ECMA-182, reflected.
  crc64,
};

/// Reflected, in the order of `Crc`.
inline constexpr std::array<std::uint64_t, 3> crc_polynomials{0xedb88320, 0x82f63b78,
                                                              0xc96c5795d7870f42};

/// `before` is the CRC of the bytes that precede these.
std::uint64_t crc_of(Crc kind, std::span<const std::byte> bytes, std::uint64_t before = 0);
/// The CRC of two runs of bytes in a row, from that of each.
std::uint64_t combine_crcs(Crc kind, std::uint64_t left, std::uint64_t right,
                           std::uint64_t right_size);

/// A fuzzer's changes must reach the code behind a checksum, so its build lets most mismatches by.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
inline constexpr bool is_fuzzing = true;
#else
inline constexpr bool is_fuzzing = false;
#endif

constexpr bool sums_agree(std::uint64_t found, std::uint64_t stored) {
  return found == stored || (is_fuzzing && stored % 256 != 255);
}

}  // namespace tensorkeep
