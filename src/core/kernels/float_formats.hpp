#pragma once

#include <cstdint>

namespace tensorkeep {

enum class Specials : std::uint8_t {
  /// Infinities and NaNs fill the top exponent; overflow gives infinity.
  ieee,
  /// No infinity, and all ones is NaN; overflow gives the largest value.
  saturating,
  /// No infinity, and the code of negative zero is NaN; overflow gives NaN.
  unsigned_zero,
};

/// A signed binary float narrower than F32 in both range and precision.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  constexpr int sign_shift() const { return exponent_bits + mantissa_bits; }
  constexpr std::uint32_t sign_bit() const { return 1U << sign_shift(); }
  constexpr std::uint32_t all_ones() const { return sign_bit() - 1; }
  constexpr std::uint32_t top_exponent() const {
    return all_ones() >> mantissa_bits << mantissa_bits;
  }
};

inline constexpr SmallFloat f16_format{5, 10, 15, Specials::ieee};
inline constexpr SmallFloat e5m2_format{5, 2, 15, Specials::ieee};
inline constexpr SmallFloat e4m3_format{4, 3, 7, Specials::saturating};
inline constexpr SmallFloat e5m2fnuz_format{5, 2, 16, Specials::unsigned_zero};
inline constexpr SmallFloat e4m3fnuz_format{4, 3, 8, Specials::unsigned_zero};

}  // namespace tensorkeep
