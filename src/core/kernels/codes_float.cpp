#include "core/kernels/codes_float.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "core/kernels/cast.hpp"
#include "core/kernels/simd_dispatch.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/codes_float.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t most_lanes = 16;
using Floats = hn::CappedTag<float, most_lanes>;
using Integers = hn::RebindToSigned<Floats>;
using Octets = hn::Rebind<std::uint8_t, Floats>;
using Vector = hn::Vec<Floats>;
using Bits = hn::Vec<Integers>;

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Bits each(std::int32_t value) { return hn::Set(Integers(), value); }
HWY_INLINE Bits bits_of(Vector lanes) { return hn::BitCast(Integers(), lanes); }
HWY_INLINE Vector floats_of(Bits lanes) { return hn::BitCast(Floats(), lanes); }
HWY_INLINE float sum_of(Vector lanes) { return hn::GetLane(hn::SumOfLanes(Floats(), lanes)); }

/// A magnitude, rounded to a small float whose least normal value is `2^LeastExponent`. Adding a
/// number whose last place is one step of that float makes the hardware do the rounding.
template <int MantissaBits, int LeastExponent, int Largest>
class Nearest {
 public:
  HWY_INLINE explicit Nearest(Vector magnitude) {
    // As whole numbers, so that a NaN saturates too.
    const Bits within = hn::Min(bits_of(magnitude), bits_of(all(Largest)));
    power_ = hn::Max(hn::And(within, each(0x7F800000)), each(least));
    anchor_ = floats_of(hn::Add(power_, each(dropped_bits << 23)));
    sum_ = hn::Add(floats_of(within), anchor_);
  }

  HWY_INLINE Vector value() const { return hn::Sub(sum_, anchor_); }
  HWY_INLINE Bits code() const {
    return hn::Add(hn::Sub(bits_of(sum_), bits_of(anchor_)),
                   hn::ShiftRight<dropped_bits>(hn::Sub(power_, each(least))));
  }

 private:
  static constexpr int dropped_bits = 23 - MantissaBits;
  static constexpr std::int32_t least = (127 + LeastExponent) << 23;

  Bits power_;
  Vector anchor_;
  Vector sum_;
};
using NearestE4M3 = Nearest<3, -6, 448>;
using NearestE2M1 = Nearest<1, 0, 6>;

/// For codes with no sign.
HWY_INLINE Vector e4m3_value(Bits code) {
  return hn::IfThenElse(hn::RebindMask(Floats(), hn::Lt(code, each(8))),
                        hn::Mul(hn::ConvertTo(Floats(), code), all(0x1p-9F)),
                        floats_of(hn::Add(hn::ShiftLeft<20>(code), each(120 << 23))));
}

HWY_INLINE Bits sign_as(std::int32_t bit, Vector value) {
  return hn::And(hn::BroadcastSignBit(bits_of(value)), each(bit));
}

/// For a whole number of vectors.
Loss e4m3_stretch(const float* values, std::size_t count, float scale, std::uint8_t* codes) {
  const Vector inverse = all(1 / scale);
  Vector errors = all(0);
  Vector squares = all(0);
  for (std::size_t at = 0; at < count; at += hn::Lanes(Floats())) {
    const Vector value = hn::LoadU(Floats(), values + at);
    const NearestE4M3 nearest(hn::Mul(hn::Abs(value), inverse));
    hn::StoreU(hn::DemoteTo(Octets(), hn::Or(nearest.code(), sign_as(0x80, value))), Octets(),
               codes + at);
    const Vector difference = hn::NegMulAdd(nearest.value(), all(scale), hn::Abs(value));
    errors = hn::MulAdd(difference, difference, errors);
    squares = hn::MulAdd(value, value, squares);
  }
  return {sum_of(errors), sum_of(squares)};
}

/// As many blocks of NVFP4 as there are lanes. Each lane works on one block.
class BlockLanes {
 public:
  BlockLanes(const float* blocks, float global_scale) : global_(global_scale) {
    const std::size_t lanes = hn::Lanes(Floats());
    std::array<float, nvfp4_block * most_lanes> quarters;
    for (std::size_t part = 0; part < 4; ++part)
      deal(blocks + 4 * lanes * part, &quarters[lanes * part]);
    for (std::size_t part = 0; part < 4; ++part)
      deal(&quarters[4 * lanes * part], &values_[lanes * part]);
    Vector largest = all(0);
    for (std::size_t at = 0; at < nvfp4_block; ++at) {
      const Vector magnitude = hn::Abs(value(at));
      hn::StoreU(magnitude, Floats(), &magnitudes_[lanes * at]);
      largest = hn::Max(largest, magnitude);
    }
    usual_scale_ = NearestE4M3(hn::Mul(largest, all(global_scale / 6))).code();
  }

  /// The usual scale takes the largest value to 6. Those four or five steps above it take that
  /// value to 4, which suits a block whose other values would fall between 4 and 6.
  Bits best_scale() const {
    Bits best = each(1);
    Vector least = floats_of(each(0x7F800000));
    for (const std::int32_t steps : {0, -1, 1, 4, 5, 6}) {
      const Bits code = hn::Min(hn::Max(hn::Add(usual_scale_, each(steps)), each(1)), each(0x7E));
      const Vector error = error_with(e4m3_value(code));
      best = hn::IfThenElse(hn::RebindMask(Integers(), hn::Lt(error, least)), code, best);
      least = hn::Min(error, least);
    }
    return best;
  }

  Loss write_codes(Bits scale_code, std::byte* out) const {
    const Vector scale = hn::Div(e4m3_value(scale_code), all(global_));
    const Vector inverse = hn::Div(all(global_), e4m3_value(scale_code));
    Vector errors = all(0);
    Vector squares = all(0);
    const auto word_from = [&](std::size_t first) {
      Bits word = each(0);
      for (std::size_t at = first + 8; at-- > first;) {
        const NearestE2M1 nearest(hn::Mul(magnitude(at), inverse));
        word = hn::Or(hn::ShiftLeft<4>(word), hn::Or(nearest.code(), sign_as(8, value(at))));
        const Vector difference = hn::NegMulAdd(nearest.value(), scale, magnitude(at));
        errors = hn::MulAdd(difference, difference, errors);
        squares = hn::MulAdd(magnitude(at), magnitude(at), squares);
      }
      return word;
    };
    const Bits low = word_from(0);
    const Bits high = word_from(8);
    std::array<std::int32_t, 2 * most_lanes> words;
    hn::StoreInterleaved2(low, high, Integers(), words.data());
    std::memcpy(out, words.data(), hn::Lanes(Floats()) * nvfp4_block / 2);
    return {sum_of(errors), sum_of(squares)};
  }

 private:
  /// Deals four vectors' worth of neighbours into four hands, which lie four vectors apart.
  static HWY_INLINE void deal(const float* in, float* out) {
    const std::size_t stride = 4 * hn::Lanes(Floats());
    Vector first = all(0);
    Vector second = all(0);
    Vector third = all(0);
    Vector fourth = all(0);
    hn::LoadInterleaved4(Floats(), in, first, second, third, fourth);
    hn::StoreU(first, Floats(), out);
    hn::StoreU(second, Floats(), out + stride);
    hn::StoreU(third, Floats(), out + 2 * stride);
    hn::StoreU(fourth, Floats(), out + 3 * stride);
  }

  HWY_INLINE Vector value(std::size_t at) const {
    return hn::LoadU(Floats(), &values_[hn::Lanes(Floats()) * at]);
  }
  HWY_INLINE Vector magnitude(std::size_t at) const {
    return hn::LoadU(Floats(), &magnitudes_[hn::Lanes(Floats()) * at]);
  }

  /// Times the square of the global scale. With no fused operation, so that every instruction set
  /// chooses the same scale.
  HWY_INLINE Vector error_with(Vector scale) const {
    const Vector inverse = hn::Div(all(global_), scale);
    Vector error = all(0);
    for (std::size_t at = 0; at < nvfp4_block; ++at) {
      const Vector scaled = hn::Mul(magnitude(at), inverse);
      const Vector difference = hn::Sub(scaled, NearestE2M1(scaled).value());
      error = hn::Add(hn::Mul(difference, difference), error);
    }
    return hn::Mul(error, hn::Mul(scale, scale));
  }

  float global_;
  Bits usual_scale_;
  /// A vector for each place in a block.
  std::array<float, nvfp4_block * most_lanes> values_;
  std::array<float, nvfp4_block * most_lanes> magnitudes_;
};

Loss nvfp4_lanes(const float* blocks, float global_scale, std::byte* scales, std::byte* codes) {
  const BlockLanes lanes(blocks, global_scale);
  const Bits best = lanes.best_scale();
  hn::StoreU(hn::DemoteTo(Octets(), best), Octets(), reinterpret_cast<std::uint8_t*>(scales));
  return codes != nullptr ? lanes.write_codes(best, codes) : Loss();
}

/// The magnitudes of floats have the order of their bits, and a NaN comes last. The compiler
/// vectorises it.
template <class Word>
Word largest_word(std::span<const std::byte> values) {
  constexpr Word mask = hwy::LimitsMax<Word>();
  Word largest = 0;
  for (std::size_t at = 0; at < values.size() / sizeof(Word); ++at) {
    Word word = 0;
    std::memcpy(&word, values.data() + at * sizeof word, sizeof word);
    largest = std::max(largest, static_cast<Word>(word & mask));
  }
  return largest;
}

}  // namespace

float largest_magnitude_on_target(DType dtype, std::span<const std::byte> values) {
  if (dtype_bits(dtype) == 16) {
    const auto word = largest_word<std::int16_t>(values);
    // The cast is slow for one number.
    if (dtype == DType::bf16) return std::bit_cast<float>(std::int32_t{word} << 16);
    float value = 0;
    cast_elements(dtype, reinterpret_cast<const std::byte*>(&word), DType::f32,
                  reinterpret_cast<std::byte*>(&value), 1);
    return value;
  }
  if (dtype == DType::f32) return std::bit_cast<float>(largest_word<std::int32_t>(values));
  const std::size_t size = dtype_bits(dtype) / 8;
  std::array<std::byte, 4096> floats;
  std::int32_t largest = 0;
  while (!values.empty()) {
    const std::size_t count = std::min(floats.size() / sizeof(float), values.size() / size);
    cast_elements(dtype, values.data(), DType::f32, floats.data(), count);
    largest = std::max(largest, largest_word<std::int32_t>({floats.data(), count * sizeof(float)}));
    values = values.subspan(count * size);
  }
  return std::bit_cast<float>(largest);
}

Loss round_to_e4m3_on_target(std::span<const float> values, float scale, std::byte* codes) {
  // Sums of floats stay accurate only while they are short.
  constexpr std::size_t stretch = 1024;
  const std::size_t whole = values.size() / most_lanes * most_lanes;
  auto* out = reinterpret_cast<std::uint8_t*>(codes);
  Loss loss{.count = values.size()};
  for (std::size_t at = 0; at < whole; at += stretch)
    loss += e4m3_stretch(&values[at], std::min(stretch, whole - at), scale, out + at);
  if (whole == values.size()) return loss;
  std::array<float, most_lanes> rest{};
  std::array<std::uint8_t, most_lanes> rounded{};
  std::ranges::copy(values.subspan(whole), rest.begin());
  loss += e4m3_stretch(rest.data(), most_lanes, scale, rounded.data());
  std::copy_n(rounded.begin(), values.size() - whole, out + whole);
  return loss;
}

Loss round_to_nvfp4_on_target(std::span<const float> values, float global_scale, std::byte* scales,
                              std::byte* codes) {
  const std::size_t step = hn::Lanes(Floats()) * nvfp4_block;
  Loss loss{.count = values.size()};
  std::size_t at = 0;
  for (; at + step <= values.size(); at += step) {
    loss += nvfp4_lanes(&values[at], global_scale, scales + at / nvfp4_block,
                        codes != nullptr ? codes + at / 2 : nullptr);
  }
  if (at == values.size()) return loss;
  std::array<float, nvfp4_block * most_lanes> rest{};
  std::array<std::byte, most_lanes> last_scales{};
  std::array<std::byte, nvfp4_block * most_lanes / 2> last_codes{};
  std::ranges::copy(values.subspan(at), rest.begin());
  const Loss last = nvfp4_lanes(rest.data(), global_scale, last_scales.data(), last_codes.data());
  std::copy_n(last_scales.begin(), (values.size() - at) / nvfp4_block, scales + at / nvfp4_block);
  if (codes == nullptr) return loss;
  std::copy_n(last_codes.begin(), (values.size() - at) / 2, codes + at / 2);
  return loss += last;
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

float largest_magnitude(DType dtype, std::span<const std::byte> values) {
  return TENSORKEEP_DISPATCH(largest_magnitude_on_target)(dtype, values);
}

Loss round_to_e4m3(std::span<const float> values, float scale, std::byte* codes) {
  return TENSORKEEP_DISPATCH(round_to_e4m3_on_target)(values, scale, codes);
}

Loss round_to_nvfp4(std::span<const float> values, float global_scale, std::byte* scales,
                    std::byte* codes) {
  return TENSORKEEP_DISPATCH(round_to_nvfp4_on_target)(values, global_scale, scales, codes);
}

}  // namespace tensorkeep
#endif
