#include <algorithm>
#include <array>
#include <bit>

#include "core/base/fail.hpp"
#include "core/kernels/cast.hpp"
#include "core/kernels/simd_dispatch.hpp"
#include "transforms/blocks/block_types.hpp"
#include "transforms/blocks/half.hpp"
#include "transforms/blocks/lattices.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transforms/blocks/decode.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Block = const std::uint8_t*;
using Octets = hn::CappedTag<std::uint8_t, 16>;

/// What every type comes down to: a value is `code * scale - offset`, in groups of 16.
struct Unpacked {
  alignas(64) std::array<std::uint8_t, 256> codes;  // signed, once complete
  std::array<float, 16> scales;
  std::array<float, 16> offsets{};

  /// Moves `bits` bits, at `from` in each of `count` bytes, to `to` in the codes from `first`.
  HWY_INLINE void take(std::size_t first, Block in, std::size_t count, int from, int bits,
                       int to = 0) {
    const auto mask = hn::Set(Octets(), static_cast<std::uint8_t>((1 << bits) - 1));
    for (std::size_t at = 0; at < count; at += hn::Lanes(Octets())) {
      auto part = hn::And(hn::ShiftRightSame(hn::LoadU(Octets(), in + at), from), mask);
      if (to > 0)
        part = hn::Or(hn::ShiftLeftSame(part, to), hn::Load(Octets(), &codes[first + at]));
      hn::Store(part, Octets(), &codes[first + at]);
    }
  }

  /// Each stretch of `width` bytes holds its lowest bits for `width` codes, then the next.
  HWY_INLINE void take_planes(Block in, int count, int width, int bits, int to = 0) {
    for (int plane = 0; plane < count / width; ++plane) {
      take(static_cast<std::size_t>(plane) * width,
           in + static_cast<std::size_t>(plane * bits / 8) * width, width, plane * bits % 8, bits,
           to);
    }
  }

  HWY_INLINE void subtract(std::size_t count, std::uint8_t zero) {
    for (std::size_t at = 0; at < count; at += hn::Lanes(Octets())) {
      hn::Store(hn::Sub(hn::Load(Octets(), &codes[at]), hn::Set(Octets(), zero)), Octets(),
                &codes[at]);
    }
  }

  HWY_INLINE void map(std::size_t count, const std::array<std::int8_t, 16>& levels) {
#if HWY_TARGET == HWY_SCALAR
    for (std::size_t at = 0; at < count; ++at)
      codes[at] = static_cast<std::uint8_t>(levels[codes[at]]);
#else
    const auto table = hn::LoadU(Octets(), reinterpret_cast<Block>(levels.data()));
    for (std::size_t at = 0; at < count; at += 16) {
      hn::Store(hn::TableLookupBytes(table, hn::Load(Octets(), &codes[at])), Octets(), &codes[at]);
    }
#endif
  }

  HWY_INLINE void scale_32(std::size_t group, float scale, float offset = 0) {
    scales[2 * group] = scales[2 * group + 1] = scale;
    offsets[2 * group] = offsets[2 * group + 1] = offset;
  }

  /// Eight codes: a lattice's point, negated where `signs` has a bit.
  HWY_INLINE void put_point(std::size_t index, std::uint64_t point, unsigned signs) {
    constexpr std::uint64_t ones = 0x0101010101010101;
    const std::uint64_t spread = ((signs * ones & 0x8040201008040201) + 0x7F * ones) >> 7U & ones;
    // No coordinate is 0, so the increment carries nothing.
    point = (point ^ (spread * 0xFF)) + spread;
    std::memcpy(&codes[8 * index], &point, sizeof point);
  }
};

constexpr std::array<std::int8_t, 16> doubled_e2m1{0, 1,  2,  3,  4,  6,  8,  12,
                                                   0, -1, -2, -3, -4, -6, -8, -12};

/// The `index`th field of `bits` bits, a width that divides 8.
HWY_INLINE unsigned field(Block in, std::size_t index, unsigned bits) {
  return in[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1);
}

/// Seven signs are stored, and the eighth makes the number of minuses even.
HWY_INLINE unsigned with_parity(unsigned signs) {
  return (signs & 127U) | (std::popcount(signs & 127U) & 1U) << 7U;
}

HWY_INLINE float times(float scale, int factor) { return scale * static_cast<float>(factor); }
HWY_INLINE float times_odd(float scale, unsigned step) {
  return scale * static_cast<float>(2 * step + 1);
}

/// Q4_0, Q4_1, Q5_0 and Q5_1.
template <int Bits, bool HasMinimum>
HWY_INLINE void unpack_small(Block in, Unpacked& out) {
  out.scale_32(0, load_half(in), HasMinimum ? -load_half(in + 2) : 0);
  in += HasMinimum ? 4 : 2;
  out.take_planes(in + (Bits == 5 ? 4 : 0), 32, 16, 4);
  if constexpr (Bits == 5) {
    const auto high = load_number<std::uint32_t>(in);
    for (unsigned at = 0; at < 32; ++at)
      out.codes[at] |= static_cast<std::uint8_t>((high >> at & 1U) << 4U);
  }
  if constexpr (!HasMinimum) out.subtract(32, 1U << (Bits - 1));
}

HWY_INLINE void unpack_q8_0(Block in, Unpacked& out) {
  out.scale_32(0, load_half(in));
  out.take(0, in + 2, 32, 0, 8);
}

HWY_INLINE void unpack_q2_k(Block in, Unpacked& out) {
  out.take_planes(in + 16, 256, 32, 2);
  for (std::size_t group = 0; group < 16; ++group) {
    out.scales[group] = times(load_half(in + 80), in[group] & 15);
    out.offsets[group] = times(load_half(in + 82), in[group] >> 4);
  }
}

HWY_INLINE void unpack_q3_k(Block in, Unpacked& out) {
  out.take_planes(in + 32, 256, 32, 2);
  out.take_planes(in, 256, 32, 1, 2);
  out.subtract(256, 4);
  for (std::size_t group = 0; group < 16; ++group) {
    const int low = in[96 + group % 8] >> (group / 8 * 4) & 15;
    const int high = in[104 + group % 4] >> (group / 4 * 2) & 3;
    out.scales[group] = times(load_half(in + 108), (low | high << 4) - 32);
  }
}

/// Q4_K and Q5_K.
template <int Bits>
HWY_INLINE void unpack_k(Block in, Unpacked& out) {
  out.take_planes(in + (Bits == 5 ? 48 : 16), 256, 32, 4);
  if constexpr (Bits == 5) out.take_planes(in + 16, 256, 32, 1, 4);
  const float scale = load_half(in);
  const float minimum = load_half(in + 2);
  for (std::size_t group = 0; group < 4; ++group) {
    const int scales = in[4 + group];
    const int minima = in[8 + group];
    const int lows = in[12 + group];
    out.scale_32(group, times(scale, scales & 63), times(minimum, minima & 63));
    out.scale_32(group + 4, times(scale, (lows & 15) | scales >> 6 << 4),
                 times(minimum, lows >> 4 | minima >> 6 << 4));
  }
}

HWY_INLINE void unpack_q6_k(Block in, Unpacked& out) {
  out.take_planes(in, 256, 64, 4);
  out.take_planes(in + 128, 256, 32, 2, 4);
  out.subtract(256, 32);
  for (std::size_t group = 0; group < 16; ++group) {
    out.scales[group] = times(load_half(in + 208), static_cast<std::int8_t>(in[192 + group]));
  }
}

/// Each byte is a base-3 fraction, whose digits come out by multiplying.
HWY_INLINE void unpack_tq1_0(Block in, Unpacked& out) {
  out.scales.fill(load_half(in + 52));
  std::size_t next = 0;
  for (const std::size_t width : {32, 16, 4}) {
    for (unsigned power = 1; power <= (width == 4 ? 27U : 81U); power *= 3) {
      for (std::size_t at = 0; at < width; ++at) {
        out.codes[next++] = static_cast<std::uint8_t>((in[at] * power & 255U) * 3 >> 8U);
      }
    }
    in += width;
  }
  out.subtract(256, 1);
}

HWY_INLINE void unpack_tq2_0(Block in, Unpacked& out) {
  out.scales.fill(load_half(in + 64));
  out.take_planes(in, 256, 32, 2);
  out.subtract(256, 1);
}

/// Q1_0 and Q2_0, whose codes lie side by side.
template <unsigned Bits>
HWY_INLINE void unpack_tiny(Block in, Unpacked& out) {
  out.scales.fill(load_half(in));
  for (std::size_t at = 0; at < 128 / Bits; ++at)
    out.codes[at] = static_cast<std::uint8_t>(field(in + 2, at, Bits) * (Bits == 1 ? 2 : 1) - 1);
}

HWY_INLINE void unpack_mxfp4(Block in, Unpacked& out) {
  const std::uint32_t exponent = in[0];
  out.scale_32(0,
               std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23U));
  out.take_planes(in + 1, 32, 16, 4);
  out.map(32, doubled_e2m1);
}

HWY_INLINE void unpack_nvfp4(Block in, Unpacked& out) {
  for (std::size_t group = 0; group < 4; ++group) {
    // E4M3 in the place of an F16 is 2^-8 of its value. ggml reads its NaN as 0.
    out.scales[group] = in[group] == 0x7F ? 0 : from_half((in[group] & 0x7FU) << 7U) * 128;
    for (std::size_t at = 0; at < 16; ++at) {
      out.codes[16 * group + at] =
          static_cast<std::uint8_t>(in[4 + 8 * group + at % 8] >> (at / 8 * 4) & 15);
    }
  }
  out.map(64, doubled_e2m1);
}

HWY_INLINE void unpack_iq4_nl(Block in, Unpacked& out) {
  out.scale_32(0, load_half(in));
  out.take_planes(in + 2, 32, 16, 4);
  out.map(32, iq4_levels);
}

HWY_INLINE void unpack_iq4_xs(Block in, Unpacked& out) {
  out.take_planes(in + 8, 256, 16, 4);
  out.map(256, iq4_levels);
  for (std::size_t group = 0; group < 8; ++group) {
    const auto step = static_cast<int>(field(in + 4, group, 4) | field(in + 2, group, 2) << 4U);
    out.scale_32(group, times(load_half(in), step - 32));
  }
}

HWY_INLINE void unpack_iq2_xxs(Block in, Unpacked& out) {
  for (std::size_t point = 0; point < 32; ++point) {
    const Block group = in + 2 + point / 4 * 8;
    const auto word = load_number<std::uint32_t>(group + 4);
    out.put_point(point, iq2_xxs_lattice[group[point % 4]], with_parity(word >> (point % 4 * 7)));
    out.scales[point / 2] = times_odd(load_half(in), word >> 28U) / 8;
  }
}

HWY_INLINE void unpack_iq2_xs(Block in, Unpacked& out) {
  for (std::size_t point = 0; point < 32; ++point) {
    const unsigned word = load_number<std::uint16_t>(in + 2 + 2 * point);
    out.put_point(point, iq2_xs_lattice[word & 511U], with_parity(word >> 9U));
    out.scales[point / 2] = times_odd(load_half(in), field(in + 66, point / 2, 4)) / 8;
  }
}

HWY_INLINE void unpack_iq2_s(Block in, Unpacked& out) {
  for (std::size_t point = 0; point < 32; ++point) {
    out.put_point(point, iq2_s_lattice[in[2 + point] | field(in + 66, point, 2) << 8U],
                  in[34 + point]);
    out.scales[point / 2] = times_odd(load_half(in), field(in + 74, point / 2, 4)) / 8;
  }
}

HWY_INLINE void unpack_iq3_xxs(Block in, Unpacked& out) {
  for (std::size_t pair = 0; pair < 32; ++pair) {
    const auto word = load_number<std::uint32_t>(in + 66 + pair / 4 * 4);
    out.put_point(pair,
                  iq3_xxs_lattice[in[2 + 2 * pair]] | iq3_xxs_lattice[in[3 + 2 * pair]] << 32U,
                  with_parity(word >> (pair % 4 * 7)));
    out.scales[pair / 2] = times_odd(load_half(in), word >> 28U) / 4;
  }
}

HWY_INLINE void unpack_iq3_s(Block in, Unpacked& out) {
  const auto point = [&](std::size_t at) {
    return iq3_s_lattice[in[2 + at] | (in[66 + at / 8] >> (at % 8) & 1U) << 8U];
  };
  for (std::size_t pair = 0; pair < 32; ++pair) {
    out.put_point(pair, point(2 * pair) | point(2 * pair + 1) << 32U, in[74 + pair]);
    out.scales[pair / 2] = times_odd(load_half(in), field(in + 106, pair / 4, 4));
  }
}

/// A point is moved up by an eighth, as the lattice has it, or down.
HWY_INLINE void put_iq1_point(Unpacked& out, std::size_t index, unsigned entry, bool is_lowered) {
  out.put_point(index, iq1_lattice[entry], 0);
  for (std::size_t at = 8 * index; at < 8 * index + 8; ++at)
    out.codes[at] = static_cast<std::uint8_t>(out.codes[at] - (is_lowered ? 2 : 0));
}

HWY_INLINE void unpack_iq1_s(Block in, Unpacked& out) {
  for (std::size_t point = 0; point < 32; ++point) {
    const unsigned word = load_number<std::uint16_t>(in + 34 + point / 4 * 2);
    put_iq1_point(out, point, in[2 + point] | (word >> (point % 4 * 3) & 7U) << 8U,
                  word >> 15U != 0);
    out.scales[point / 2] = times_odd(load_half(in), word >> 12U & 7U) / 8;
  }
}

HWY_INLINE void unpack_iq1_m(Block in, Unpacked& out) {
  // The F16 scale lies in the top nibbles of four words.
  std::uint32_t scale = 0;
  for (unsigned word = 0; word < 4; ++word) scale |= field(in + 48, 4 * word + 3, 4) << (4 * word);
  for (std::size_t point = 0; point < 32; ++point) {
    const unsigned high = field(in + 32, point, 4);
    put_iq1_point(out, point, in[point] | (high & 7U) << 8U, high >> 3U != 0);
    const unsigned steps = load_number<std::uint16_t>(in + 48 + point / 8 * 2);
    out.scales[point / 2] = times_odd(from_half(scale), steps >> (point / 2 % 4 * 3) & 7U) / 8;
  }
}

template <void (*Unpack)(Block, Unpacked&)>
void decode(const BlockType& type, Block in, std::size_t blocks, float* out) {
  const hn::CappedTag<float, 16> floats;
  const hn::Rebind<std::int8_t, decltype(floats)> narrow;
  const hn::RebindToSigned<decltype(floats)> wide;
  Unpacked block;
  for (; blocks > 0; --blocks, in += type.bytes, out += type.values) {
    Unpack(in, block);
    for (std::size_t at = 0; at < type.values; at += hn::Lanes(floats)) {
      const auto codes = hn::Load(narrow, reinterpret_cast<const std::int8_t*>(&block.codes[at]));
      const auto scaled = hn::Mul(hn::ConvertTo(floats, hn::PromoteTo(wide, codes)),
                                  hn::Set(floats, block.scales[at / 16]));
      hn::StoreU(hn::Sub(scaled, hn::Set(floats, block.offsets[at / 16])), floats, out + at);
    }
  }
}

}  // namespace

auto decoder_on_target(BlockId id)
    -> void (*)(const BlockType&, const std::uint8_t*, std::size_t, float*) {
  // clang-format off
  switch (id) {
    case BlockId::q1_0: return decode<unpack_tiny<1>>;
    case BlockId::q2_0: return decode<unpack_tiny<2>>;
    case BlockId::q4_0: return decode<unpack_small<4, false>>;
    case BlockId::q4_1: return decode<unpack_small<4, true>>;
    case BlockId::q5_0: return decode<unpack_small<5, false>>;
    case BlockId::q5_1: return decode<unpack_small<5, true>>;
    case BlockId::q8_0: return decode<unpack_q8_0>;
    case BlockId::q2_k: return decode<unpack_q2_k>;
    case BlockId::q3_k: return decode<unpack_q3_k>;
    case BlockId::q4_k: return decode<unpack_k<4>>;
    case BlockId::q5_k: return decode<unpack_k<5>>;
    case BlockId::q6_k: return decode<unpack_q6_k>;
    case BlockId::tq1_0: return decode<unpack_tq1_0>;
    case BlockId::tq2_0: return decode<unpack_tq2_0>;
    case BlockId::mxfp4: return decode<unpack_mxfp4>;
    case BlockId::nvfp4: return decode<unpack_nvfp4>;
    case BlockId::iq1_s: return decode<unpack_iq1_s>;
    case BlockId::iq1_m: return decode<unpack_iq1_m>;
    case BlockId::iq2_xxs: return decode<unpack_iq2_xxs>;
    case BlockId::iq2_xs: return decode<unpack_iq2_xs>;
    case BlockId::iq2_s: return decode<unpack_iq2_s>;
    case BlockId::iq3_xxs: return decode<unpack_iq3_xxs>;
    case BlockId::iq3_s: return decode<unpack_iq3_s>;
    case BlockId::iq4_nl: return decode<unpack_iq4_nl>;
    case BlockId::iq4_xs: return decode<unpack_iq4_xs>;
    default: fail(ErrorCode::unsupported, "{} blocks cannot be decoded", block_type(id).name);
  }
  // clang-format on
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

void decode_blocks(BlockId id, const std::byte* in, std::size_t blocks, float* out) {
  if (id == BlockId::f8_e4m3) {
    cast_elements(DType::f8_e4m3, in, DType::f32, reinterpret_cast<std::byte*>(out), blocks);
    return;
  }
  const auto decode = TENSORKEEP_DISPATCH(decoder_on_target)(id);
  decode(block_type(id), reinterpret_cast<const std::uint8_t*>(in), blocks, out);
}

}  // namespace tensorkeep
#endif
