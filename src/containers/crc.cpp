#include "containers/crc.hpp"

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

#include <array>
#include <cstring>

namespace tensorkeep {
namespace {

// A CRC is a polynomial over GF(2), held with x^0 in the highest bit.
constexpr std::uint32_t polynomial = 0x82f63b78;
constexpr std::uint32_t one = 0x80000000;

constexpr std::uint32_t times_x(std::uint32_t value) {
  return (value >> 1) ^ (polynomial & (0 - (value & 1)));
}

constexpr std::uint32_t multiply(std::uint32_t left, std::uint32_t right) {
  std::uint32_t product = 0;
  for (; left != 0; left <<= 1, right = times_x(right)) product ^= right & (0 - (left >> 31));
  return product;
}

/// x^(8 * size): the factor that moves a CRC past `size` more bytes.
constexpr std::uint32_t shift_by(std::uint64_t size) {
  std::uint32_t factor = one;
  for (std::uint32_t power = one >> 8; size != 0; size >>= 1, power = multiply(power, power)) {
    if ((size & 1) != 0) factor = multiply(factor, power);
  }
  return factor;
}

/// `tables[n][byte]` is what `byte` adds when `n` more bytes follow it.
constexpr auto tables = [] {
  std::array<std::array<std::uint32_t, 256>, 8> all{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t value = byte;
    for (auto& table : all) {
      for (int bit = 0; bit < 8; ++bit) value = times_x(value);
      table[byte] = value;
    }
  }
  return all;
}();

std::uint64_t word_at(const std::byte* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

std::uint32_t extend_by_tables(std::uint32_t crc, std::span<const std::byte> bytes) {
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    const std::uint64_t word = word_at(bytes.data()) ^ crc;
    crc = 0;
    for (std::size_t n = 0; n < 8; ++n) crc ^= tables[7 - n][(word >> (8 * n)) & 0xff];
  }
  for (const std::byte byte : bytes) {
    crc = (crc >> 8) ^ tables[0][(crc ^ std::to_integer<std::uint32_t>(byte)) & 0xff];
  }
  return crc;
}

#ifdef __x86_64__
/// The instruction takes three cycles and can start in each, so three lanes run side by side.
[[gnu::target("sse4.2")]] std::uint32_t extend_by_cpu(std::uint32_t crc,
                                                      std::span<const std::byte> bytes) {
  constexpr std::size_t lane = 16384;
  constexpr std::uint32_t past_lane = shift_by(lane);
  for (; bytes.size() >= 3 * lane; bytes = bytes.subspan(3 * lane)) {
    std::uint64_t first = crc;
    std::uint64_t second = 0;
    std::uint64_t third = 0;
    for (std::size_t at = 0; at < lane; at += 8) {
      first = _mm_crc32_u64(first, word_at(&bytes[at]));
      second = _mm_crc32_u64(second, word_at(&bytes[lane + at]));
      third = _mm_crc32_u64(third, word_at(&bytes[2 * lane + at]));
    }
    crc = static_cast<std::uint32_t>(first);
    crc = multiply(past_lane, crc) ^ static_cast<std::uint32_t>(second);
    crc = multiply(past_lane, crc) ^ static_cast<std::uint32_t>(third);
  }
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    crc = static_cast<std::uint32_t>(_mm_crc32_u64(crc, word_at(bytes.data())));
  }
  return extend_by_tables(crc, bytes);
}
#endif

}  // namespace

std::uint32_t crc32c(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  if (bytes.size() >= 64 && __builtin_cpu_supports("sse4.2")) return ~extend_by_cpu(~0U, bytes);
#endif
  return ~extend_by_tables(~0U, bytes);
}

std::uint32_t crc32c_combine(std::uint32_t left, std::uint32_t right, std::uint64_t right_size) {
  return multiply(shift_by(right_size), left) ^ right;
}

}  // namespace tensorkeep
