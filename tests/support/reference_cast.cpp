#include "support/reference_cast.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace tensorkeep::test {
namespace {

struct Format {
  int mantissa_bits;
  int bias;
  std::uint64_t sign;
  std::uint64_t largest;
  std::uint64_t nan;
  /// What a value beyond `largest` becomes.
  std::uint64_t overflow;
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return {10, 15, 0x8000, 0x7BFF, 0x7E00, 0x7C00};
    case DType::bf16:
      return {7, 127, 0x8000, 0x7F7F, 0x7FC0, 0x7F80};
    case DType::f8_e5m2:
      return {2, 15, 0x80, 0x7B, 0x7F, 0x7C};
    case DType::f8_e4m3:
      return {3, 7, 0x80, 0x7E, 0x7F, 0x7E};
    case DType::f8_e5m2fnuz:
      return {2, 16, 0x80, 0x7F, 0x80, 0x80};
    case DType::f8_e4m3fnuz:
      return {3, 8, 0x80, 0x7F, 0x80, 0x80};
    default:
      throw std::logic_error("not a small signed float");
  }
}

// torch drops the sign, rounds ties up, and rounds F32 subnormals above 2^-127 up as well.
std::uint64_t encode_e8m0(double magnitude) {
  if (!std::isfinite(magnitude)) return 0xFF;
  if (magnitude <= std::ldexp(1, -127)) return 0;
  const int exponent = std::ilogb(magnitude);
  return std::max(1, 127 + exponent + (magnitude >= std::ldexp(1.5, exponent) ? 1 : 0));
}

}  // namespace

double reference_decode(DType dtype, std::uint64_t code) {
  if (dtype == DType::f64) return std::bit_cast<double>(code);
  if (dtype == DType::f32) return std::bit_cast<float>(static_cast<std::uint32_t>(code));
  if (dtype == DType::f8_e8m0)
    return code == 0xFF ? NAN : std::ldexp(1, static_cast<int>(code) - 127);
  const Format format = format_of(dtype);
  if (code == format.nan) return NAN;
  const double sign = code >= format.sign ? -1 : 1;
  const std::uint64_t magnitude = code % format.sign;
  if (magnitude > format.largest) return magnitude == format.overflow ? sign * INFINITY : NAN;
  const int one = 1 << format.mantissa_bits;
  const int exponent = static_cast<int>(magnitude) / one;
  const int significand = static_cast<int>(magnitude) % one + (exponent > 0 ? one : 0);
  return sign * std::ldexp(significand, std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

std::uint64_t reference_encode(DType dtype, double value) {
  if (dtype == DType::f64) return std::bit_cast<std::uint64_t>(value);
  const auto single = static_cast<float>(value);
  if (dtype == DType::f32) return std::bit_cast<std::uint32_t>(single);
  const double magnitude = std::fabs(single);
  if (dtype == DType::f8_e8m0) return encode_e8m0(magnitude);
  const Format format = format_of(dtype);
  if (std::isnan(single)) return format.nan;
  std::uint64_t code = format.overflow;
  if (std::isfinite(single)) {
    const int exponent = std::max(std::ilogb(magnitude), 1 - format.bias);
    const double steps = std::nearbyint(std::ldexp(magnitude, format.mantissa_bits - exponent));
    code = ((exponent + format.bias - 1) << format.mantissa_bits) + static_cast<int>(steps);
    if (code > format.largest) code = format.overflow;
  }
  const bool unsigned_zero = code == 0 && format.nan == format.sign;
  return std::signbit(single) && !unsigned_zero ? code | format.sign : code;
}

std::string reference_cast(DType from, std::string_view bytes, DType to) {
  std::string out;
  for (std::size_t index = 0; index < bytes.size() * 8 / dtype_bits(from); ++index) {
    append_code(to, out, reference_encode(to, reference_decode(from, code_at(from, bytes, index))));
  }
  return out;
}

std::uint64_t code_at(DType dtype, std::string_view bytes, std::size_t index) {
  const std::size_t size = dtype_bits(dtype) / 8;
  std::uint64_t code = 0;
  std::memcpy(&code, &bytes[index * size], size);
  return code;
}

void append_code(DType dtype, std::string& bytes, std::uint64_t code) {
  bytes.append(reinterpret_cast<const char*>(&code), dtype_bits(dtype) / 8);
}

}  // namespace tensorkeep::test
