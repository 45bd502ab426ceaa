#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

// The F16 scales of blocks, one at a time.
namespace tensorkeep {

inline constexpr std::uint32_t half_rebias = (127U - 15U) << 23U;

template <class T>
T load_number(const std::uint8_t* bytes) {
  T number{};
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

template <class T>
void store_number(T number, std::uint8_t* bytes) {
  std::memcpy(bytes, &number, sizeof number);
}

inline float from_half(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFFU;
  const std::uint32_t wide = (magnitude << 13U) + (magnitude >= 0x7C00 ? 2 : 1) * half_rebias;
  const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
  return std::bit_cast<float>((magnitude < 0x400 ? std::bit_cast<std::uint32_t>(subnormal) : wide) |
                              (bits & 0x8000U) << 16U);
}

inline float load_half(const std::uint8_t* bytes) {
  return from_half(load_number<std::uint16_t>(bytes));
}

/// For a value that F16 holds exactly.
inline void store_half(float value, std::uint8_t* bytes) {
  const auto wide = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = std::abs(value) < 0x1p-14F
                                      ? static_cast<std::uint32_t>(std::abs(value) * 0x1p24F)
                                      : ((wide & 0x7FFFFFFFU) - half_rebias) >> 13U;
  const auto bits = static_cast<std::uint16_t>(magnitude | (wide >> 16U & 0x8000U));
  std::memcpy(bytes, &bits, sizeof bits);
}

}  // namespace tensorkeep
