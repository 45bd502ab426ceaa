// Takes the place of crc_isal.cpp in a build without ISA-L.
#include <cstring>

#include "core/digests/crc.hpp"

namespace tensorkeep {
namespace {

constexpr std::size_t step_bytes = 16;

/// What a byte adds to the CRC, for each number of bytes that follow it in a step.
using Tables = std::array<std::array<std::uint64_t, 256>, step_bytes>;

constexpr Tables tables_for(std::uint64_t polynomial) {
  Tables tables{};
  for (std::size_t byte = 0; byte < 256; ++byte) {
    std::uint64_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ (polynomial & (0 - (crc & 1U)));
    tables[0][byte] = crc;
  }
  for (std::size_t after = 1; after < step_bytes; ++after) {
    for (std::size_t byte = 0; byte < 256; ++byte) {
      const std::uint64_t crc = tables[after - 1][byte];
      tables[after][byte] = (crc >> 8U) ^ tables[0][crc & 0xFFU];
    }
  }
  return tables;
}

constexpr std::array tables_by_kind{tables_for(crc_polynomials[0]), tables_for(crc_polynomials[1]),
                                    tables_for(crc_polynomials[2])};

}  // namespace

std::uint64_t crc_of(Crc kind, std::span<const std::byte> bytes, std::uint64_t before) {
  const Tables& tables = tables_by_kind.at(static_cast<std::size_t>(kind));
  const std::uint64_t all_ones = kind == Crc::crc64 ? ~std::uint64_t{0} : 0xFFFFFFFFU;
  std::uint64_t crc = ~before & all_ones;
  for (; bytes.size() >= step_bytes; bytes = bytes.subspan(step_bytes)) {
    std::array<std::uint64_t, 2> words{};
    std::memcpy(words.data(), bytes.data(), step_bytes);
    words[0] ^= crc;
    crc = 0;
#pragma GCC unroll 16
    for (std::size_t at = 0; at < step_bytes; ++at)
      crc ^= tables[step_bytes - 1 - at][(words[at / 8] >> (at % 8 * 8)) & 0xFFU];
  }
  for (const std::byte byte : bytes)
    crc = (crc >> 8U) ^ tables[0][(crc ^ std::to_integer<std::uint64_t>(byte)) & 0xFFU];
  return ~crc & all_ones;
}

}  // namespace tensorkeep
