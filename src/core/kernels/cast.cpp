#include "core/kernels/cast.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/kernels/float_formats.hpp"
#include "core/kernels/simd_dispatch.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/cast.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Every codec maps between codes and F32 bit patterns, both in 32-bit lanes.
using Words = hn::ScalableTag<std::uint32_t>;
using Integers = hn::RebindToSigned<Words>;
using Floats = hn::RebindToFloat<Words>;
using Vector = hn::Vec<Words>;

constexpr int f32_mantissa_bits = 23;
constexpr int f32_bias = 127;
constexpr std::uint32_t f32_magnitude = 0x7FFFFFFF;
constexpr std::uint32_t f32_infinity = 0x7F800000;
constexpr std::uint32_t f32_nan = 0x7FC00000;

constexpr std::uint32_t power_of_two_bits(int exponent) {
  return static_cast<std::uint32_t>(exponent + f32_bias) << f32_mantissa_bits;
}

HWY_INLINE Vector all(std::uint32_t value) { return hn::Set(Words(), value); }

/// For lanes below 2^31, where the signed comparison that every CPU has is right.
HWY_INLINE auto above(Vector lanes, std::uint32_t limit) {
  return hn::RebindMask(
      Words(), hn::Gt(hn::BitCast(Integers(), lanes), hn::BitCast(Integers(), all(limit))));
}

template <int Shift>
HWY_INLINE Vector shift_to_nearest_even(Vector bits) {
  const Vector odd = hn::And(hn::ShiftRight<Shift>(bits), all(1));
  return hn::ShiftRight<Shift>(hn::Add(hn::Add(bits, odd), all((1U << (Shift - 1)) - 1)));
}

// Highway's own conversion truncates in some releases.
struct BFloat16 {
  using Code = std::uint16_t;

  static HWY_INLINE Vector decode(Vector code) { return hn::ShiftLeft<16>(code); }
  static HWY_INLINE Vector encode(Vector bits) {
    return hn::IfThenElse(above(hn::And(bits, all(f32_magnitude)), f32_infinity),
                          all(f32_nan >> 16U), shift_to_nearest_even<16>(bits));
  }
};

// A bare exponent: no sign, no zero and no infinity.
struct E8M0 {
  using Code = std::uint8_t;
  static constexpr std::uint32_t nan = 0xFF;
  static constexpr std::uint32_t half_step = 1U << (f32_mantissa_bits - 1);

  static HWY_INLINE Vector decode(Vector code) {
    // Code 0 is 2^-127, a subnormal F32.
    const Vector bits = hn::Max(hn::ShiftLeft<f32_mantissa_bits>(code), all(half_step));
    return hn::IfThenElse(hn::Eq(code, all(nan)), all(f32_nan), bits);
  }
  static HWY_INLINE Vector encode(Vector bits) {
    const Vector magnitude = hn::And(bits, all(f32_magnitude));
    const Vector code = hn::ShiftRight<f32_mantissa_bits>(hn::Add(magnitude, all(half_step)));
    return hn::IfThenElseZero(above(magnitude, half_step), hn::Min(code, all(nan)));
  }
};

template <const SmallFloat& Format>
struct Small {
  using Code = std::conditional_t<(Format.sign_shift() > 7), std::uint16_t, std::uint8_t>;
  static constexpr int dropped_bits = f32_mantissa_bits - Format.mantissa_bits;
  static constexpr int sign_distance = 31 - Format.sign_shift();
  static constexpr std::uint32_t rebias = power_of_two_bits(-Format.bias);
  static constexpr int subnormal_step = 1 - Format.bias - Format.mantissa_bits;

  static HWY_INLINE Vector decode(Vector code) {
    const Vector magnitude = hn::And(code, all(Format.all_ones()));
    const auto steps = hn::ConvertTo(Floats(), hn::BitCast(Integers(), magnitude));
    const auto step = hn::BitCast(Floats(), all(power_of_two_bits(subnormal_step)));
    Vector bits = hn::IfThenElse(above(magnitude, (1U << Format.mantissa_bits) - 1),
                                 hn::Add(hn::ShiftLeft<dropped_bits>(magnitude), all(rebias)),
                                 hn::BitCast(Words(), hn::Mul(steps, step)));
    if constexpr (Format.specials == Specials::ieee) {
      bits = hn::IfThenElse(above(magnitude, Format.top_exponent() - 1),
                            hn::Or(bits, all(f32_infinity)), bits);
    } else if constexpr (Format.specials == Specials::saturating) {
      bits = hn::IfThenElse(hn::Eq(magnitude, all(Format.all_ones())), all(f32_nan), bits);
    } else {
      bits = hn::IfThenElse(hn::Eq(code, all(Format.sign_bit())), all(f32_nan), bits);
    }
    return hn::Or(bits, hn::ShiftLeft<sign_distance>(hn::And(code, all(Format.sign_bit()))));
  }

  static HWY_INLINE Vector encode(Vector bits) {
    const Vector magnitude = hn::And(bits, all(f32_magnitude));
    // Adding a float whose last place is one subnormal step makes the hardware do the rounding.
    const Vector anchor = all(power_of_two_bits(subnormal_step + f32_mantissa_bits));
    const auto anchored = hn::Add(hn::BitCast(Floats(), magnitude), hn::BitCast(Floats(), anchor));
    const Vector code =
        hn::IfThenElse(above(magnitude, power_of_two_bits(1 - Format.bias) - 1),
                       shift_to_nearest_even<dropped_bits>(hn::Sub(magnitude, all(rebias))),
                       hn::Sub(hn::BitCast(Words(), anchored), anchor));
    const Vector sign = hn::And(hn::ShiftRight<sign_distance>(bits), all(Format.sign_bit()));
    if constexpr (Format.specials == Specials::unsigned_zero) {
      return hn::IfThenElse(above(code, Format.all_ones()), all(Format.sign_bit()),
                            hn::IfThenElseZero(above(code, 0), hn::Or(code, sign)));
    } else {
      constexpr std::uint32_t largest =
          Format.specials == Specials::ieee ? Format.top_exponent() : Format.all_ones() - 1;
      return hn::Or(sign, hn::IfThenElse(above(magnitude, f32_infinity), all(Format.all_ones()),
                                         hn::Min(code, all(largest))));
    }
  }
};

/// Converts `count` elements, a whole number of vectors, to or from F32.
using Pass = void (*)(const std::byte* in, std::byte* out, std::size_t count);

template <class Codec>
void decode_pass(const std::byte* in, std::byte* out, std::size_t count) {
  using Code = typename Codec::Code;
  const hn::Rebind<Code, Words> codes;
  for (std::size_t at = 0; at < count; at += hn::Lanes(Words())) {
    const auto code = hn::LoadU(codes, reinterpret_cast<const Code*>(in) + at);
    hn::StoreU(Codec::decode(hn::PromoteTo(Words(), code)), Words(),
               reinterpret_cast<std::uint32_t*>(out) + at);
  }
}

template <class Codec>
void encode_pass(const std::byte* in, std::byte* out, std::size_t count) {
  using Code = typename Codec::Code;
  const hn::Rebind<Code, Words> codes;
  for (std::size_t at = 0; at < count; at += hn::Lanes(Words())) {
    const Vector code =
        Codec::encode(hn::LoadU(Words(), reinterpret_cast<const std::uint32_t*>(in) + at));
    hn::StoreU(hn::DemoteTo(codes, hn::BitCast(Integers(), code)), codes,
               reinterpret_cast<Code*>(out) + at);
  }
}

/// Left to the compiler's vectoriser: Highway's scalar fallback clamps where IEEE rounds.
template <class From, class To>
void native_pass(const std::byte* HWY_RESTRICT in, std::byte* HWY_RESTRICT out, std::size_t count) {
  for (std::size_t at = 0; at < count; ++at) {
    From value;
    std::memcpy(&value, in + at * sizeof(From), sizeof value);
    const auto converted = static_cast<To>(value);
    std::memcpy(out + at * sizeof(To), &converted, sizeof converted);
  }
}

struct Passes {
  Pass decode;
  Pass encode;
};

template <class Codec>
constexpr Passes passes_of{decode_pass<Codec>, encode_pass<Codec>};

// Only where Highway maps F16 to an instruction; its emulation mishandles infinities.
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)) || \
    (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR)
using Halves = hn::Rebind<hwy::float16_t, Floats>;

void decode_f16(const std::byte* in, std::byte* out, std::size_t count) {
  for (std::size_t at = 0; at < count; at += hn::Lanes(Floats())) {
    const auto halves = hn::LoadU(Halves(), reinterpret_cast<const hwy::float16_t*>(in) + at);
    hn::StoreU(hn::PromoteTo(Floats(), halves), Floats(), reinterpret_cast<float*>(out) + at);
  }
}

void encode_f16(const std::byte* in, std::byte* out, std::size_t count) {
  for (std::size_t at = 0; at < count; at += hn::Lanes(Floats())) {
    const auto floats = hn::LoadU(Floats(), reinterpret_cast<const float*>(in) + at);
    hn::StoreU(hn::DemoteTo(Halves(), floats), Halves(),
               reinterpret_cast<hwy::float16_t*>(out) + at);
  }
}

constexpr Passes f16_passes{decode_f16, encode_f16};
#else
/// As the instructions of x86 and Arm do, it makes a NaN quiet and keeps what fits of its payload.
struct Float16 : Small<f16_format> {
  static HWY_INLINE Vector decode(Vector code) {
    const auto is_nan = above(hn::And(code, all(f16_format.all_ones())), f16_format.top_exponent());
    return hn::Or(Small::decode(code), hn::IfThenElseZero(is_nan, all(f32_nan)));
  }
  static HWY_INLINE Vector encode(Vector bits) {
    const Vector code = Small::encode(bits);
    const Vector kept = hn::ShiftRight<dropped_bits>(hn::Or(bits, all(f32_nan)));
    // The code of a NaN has all ones, which masks the payload.
    return hn::IfThenElse(above(hn::And(bits, all(f32_magnitude)), f32_infinity),
                          hn::And(code, hn::Or(kept, all(f16_format.sign_bit()))), code);
  }
};

constexpr Passes f16_passes = passes_of<Float16>;
#endif

Passes passes_for(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return {native_pass<double, float>, native_pass<float, double>};
    case DType::f16:
      return f16_passes;
    case DType::bf16:
      return passes_of<BFloat16>;
    case DType::f8_e5m2:
      return passes_of<Small<e5m2_format>>;
    case DType::f8_e4m3:
      return passes_of<Small<e4m3_format>>;
    case DType::f8_e5m2fnuz:
      return passes_of<Small<e5m2fnuz_format>>;
    case DType::f8_e4m3fnuz:
      return passes_of<Small<e4m3fnuz_format>>;
    case DType::f8_e8m0:
      return passes_of<E8M0>;
    default:
      return {native_pass<float, float>, native_pass<float, float>};
  }
}

}  // namespace

void cast_on_target(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count) {
  // A multiple of every vector length, and small enough that the F32 values stay in L1.
  constexpr std::size_t strip = 512;
  const Pass decode = passes_for(from).decode;
  const Pass encode = passes_for(to).encode;
  const std::size_t in_size = dtype_bits(from) / 8;
  const std::size_t out_size = dtype_bits(to) / 8;
  alignas(64) std::array<std::byte, strip * sizeof(float)> floats;

  for (; count >= strip; count -= strip, in += strip * in_size, out += strip * out_size) {
    if (to == DType::f32) {
      decode(in, out, strip);
    } else if (from == DType::f32) {
      encode(in, out, strip);
    } else {
      decode(in, floats.data(), strip);
      encode(floats.data(), out, strip);
    }
  }
  if (count == 0) return;
  alignas(64) std::array<std::byte, strip * sizeof(double)> padded{};
  std::memcpy(padded.data(), in, count * in_size);
  decode(padded.data(), floats.data(), strip);
  encode(floats.data(), padded.data(), strip);
  std::memcpy(out, padded.data(), count * out_size);
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

void cast_elements(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count) {
  if (from == to) {
    std::copy_n(in, count * (dtype_bits(from) / 8), out);
    return;
  }
  TENSORKEEP_DISPATCH(cast_on_target)(from, in, to, out, count);
}

}  // namespace tensorkeep
#endif
