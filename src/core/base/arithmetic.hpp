#pragma once

#include <bit>
#include <cstdint>

#include "core/base/fail.hpp"

namespace tensorkeep {

static_assert(std::endian::native == std::endian::little && sizeof(void*) == 8,
              "tensorkeep needs a 64-bit little-endian machine");

inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;

[[noreturn]] inline void fail_overflow() {
  throw Error(ErrorCode::limit_exceeded, "its size does not fit in 64 bits")
      .known_as("overflow computing buffer size from shape and/or element type");
}

template <class T>
T checked_add(T left, T right) {
  T sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) fail_overflow();
  return sum;
}

template <class T>
T checked_mul(T left, T right) {
  T product = 0;
  if (__builtin_mul_overflow(left, right, &product)) fail_overflow();
  return product;
}

/// Whether `size` items from `offset` end at or before `limit`, with no overflow.
constexpr bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t unit) {
  return value / unit + (value % unit != 0 ? 1 : 0);
}
constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t unit) {
  return value - value % unit;
}
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return divide_up(value, unit) * unit;
}

constexpr std::uint64_t magnitude(std::int64_t value) {
  const auto bits = static_cast<std::uint64_t>(value);
  return value < 0 ? 0 - bits : bits;
}

}  // namespace tensorkeep
