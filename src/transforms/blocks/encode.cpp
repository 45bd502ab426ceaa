#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/kernels/simd_dispatch.hpp"
#include "transforms/blocks/block_types.hpp"
#include "transforms/blocks/half.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transforms/blocks/encode.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "transforms/blocks/fit-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

using Octets = hn::CappedTag<std::uint8_t, 16>;
using PerGroup = std::array<float, batch>;

/// A batch of groups, whose values are to be `(code - zero) * scale - offset`.
template <std::size_t Size>
struct Encoded {
  static constexpr std::size_t values = batch * Size;

  alignas(64) PerGroup scales;
  alignas(64) PerGroup offsets{};
  alignas(64) std::array<std::uint8_t, values> codes;

  /// Picks the codes, which have `bits` bits.
  HWY_INLINE Loss round(const float* in, int bits, int zero) {
    const hn::Rebind<std::uint8_t, Floats> narrow;
    alignas(64) PerGroup inverses;
    for (std::size_t at = 0; at < batch; at += lanes) {
      hn::Store(inverse_of(hn::Load(Floats(), &scales[at])), Floats(), &inverses[at]);
    }
    const auto lowest = static_cast<float>(-zero);
    const auto highest = static_cast<float>((1 << bits) - 1 - zero);
    Vector errors = all(0);
    Vector squares = all(0);
    for (std::size_t at = 0; at < values; at += lanes) {
      const Vector value = hn::LoadU(Floats(), in + at);
      const Vector moved = hn::Add(value, all(offsets[at / Size]));
      const Vector code = nearest_in(hn::Mul(moved, all(inverses[at / Size])), lowest, highest);
      hn::Store(hn::DemoteTo(narrow, hn::NearestInt(hn::Sub(code, all(lowest)))), narrow,
                &codes[at]);
      const Vector error = hn::NegMulAdd(code, all(scales[at / Size]), moved);
      errors = hn::MulAdd(error, error, errors);
      squares = hn::MulAdd(value, value, squares);
    }
    return {hn::GetLane(hn::SumOfLanes(Floats(), errors)),
            hn::GetLane(hn::SumOfLanes(Floats(), squares))};
  }

  /// Packs `bits` bits, at `from` in `count` codes. Each stretch of `width` bytes takes its lowest
  /// bits from `width` codes, and then the next.
  HWY_INLINE void pack(std::size_t first, std::size_t count, std::size_t width, int from, int bits,
                       std::uint8_t* out) const {
    const auto mask = hn::Set(Octets(), static_cast<std::uint8_t>((1 << bits) - 1));
    const std::size_t planes = 8 / bits;
    for (std::size_t at = 0; at < count / planes; at += hn::Lanes(Octets())) {
      auto packed = hn::Zero(Octets());
      for (std::size_t plane = 0; plane < planes; ++plane) {
        const auto part =
            hn::Load(Octets(), &codes[first + (at / width * planes + plane) * width + at % width]);
        packed = hn::Or(packed, hn::ShiftLeftSame(hn::And(hn::ShiftRightSame(part, from), mask),
                                                  static_cast<int>(plane) * bits));
      }
      hn::StoreU(packed, Octets(), out + at);
    }
  }
};

/// Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0: each group is a block.
template <int Bits, bool HasMinimum>
struct Small {
  using Batch = Encoded<32>;
  static constexpr int zero = HasMinimum ? 0 : 1 << (Bits - 1);
  static constexpr float highest = (1 << Bits) - 1 - zero;

  static HWY_INLINE Choice fit(const Lanes<32>& group) {
    Choice choice;
    if constexpr (HasMinimum) {
      // Rounding to F16 can spoil the fitted line, so the plain one competes.
      const Lanes<32>::Line plain{hn::Div(hn::Sub(group.high, group.low), all(highest)),
                                  hn::Neg(group.low)};
      for (const auto& line : {plain, group.fit_line(highest, 6, false)}) {
        const Vector scale = to_half(line.scale);
        const Vector offset = to_half(line.offset);
        choice.offer(group.error(scale, offset, highest), scale, offset);
      }
    } else if constexpr (Bits == 8) {
      for (const float steps : {127.0F, 126.0F}) {
        const Vector scale = to_half(hn::Div(hn::Abs(group.peak()), all(steps)));
        choice.offer(group.error(scale, -127, highest), scale);
      }
    } else {
      for (const float more : {0.0F, -0.4F, 0.3F, 0.6F}) {
        const Vector scale = to_half(hn::Div(group.peak(), all(-zero - more)));
        choice.offer(group.error(scale, -zero, highest), scale);
      }
    }
    // No choice was finite.
    choice.first = hn::IfThenElse(hn::Lt(choice.least, all(infinity)), choice.first, all(infinity));
    return choice;
  }

  static HWY_INLINE Loss encode(const float* in, std::uint8_t* out) {
    Batch blocks;
    for (std::size_t at = 0; at < batch; at += lanes) {
      Lanes<32> group;
      group.load(in + 32 * at);
      const Choice choice = fit(group);
      hn::Store(choice.first, Floats(), &blocks.scales[at]);
      hn::Store(choice.second, Floats(), &blocks.offsets[at]);
    }
    const Loss loss = blocks.round(in, Bits, zero);
    for (std::size_t block = 0; block < batch; ++block) {
      const std::uint8_t* codes = &blocks.codes[32 * block];
      store_half(blocks.scales[block], out);
      if constexpr (HasMinimum) store_half(-blocks.offsets[block], out + 2);
      out += HasMinimum ? 4 : 2;
      if constexpr (Bits == 8) {
        // ggml's dot products cannot negate -128, which a subnormal scale could lead to.
        for (std::size_t at = 0; at < 32; ++at)
          out[at] = std::max<std::uint8_t>(codes[at], 1) ^ 0x80U;
      } else {
        for (std::size_t byte = 0; Bits == 5 && byte < 4; ++byte) {
          // The product gathers the fifth bits of eight codes in its top byte.
          const std::uint64_t fifths =
              load_number<std::uint64_t>(codes + 8 * byte) >> 4U & 0x0101010101010101U;
          out[byte] = static_cast<std::uint8_t>(fifths * 0x0102040810204080U >> 56U);
        }
        blocks.pack(32 * block, 32, 16, 0, 4, out + (Bits == 5 ? 4 : 0));
      }
      out += std::size_t{4} * Bits;
    }
    return loss;
  }
};

/// Gives each of the `Groups` groups of a block the F16 unit of which `steps` reach their largest.
template <std::size_t Groups>
HWY_INLINE void share_units(const PerGroup& wanted, float steps, PerGroup& units) {
  for (std::size_t first = 0; first < batch; first += Groups) {
    float largest = 0;
    for (std::size_t at = first; at < first + Groups; ++at)
      largest = std::max(largest, std::abs(wanted[at]));
    // Half a step more, so that a subnormal unit is rounded up.
    const float unit = largest > 0 ? largest / steps + 0x1p-25F : 0;
    std::fill_n(&units[first], Groups, hn::GetLane(to_half(all(unit))));
  }
}

/// Q4_K and Q5_K: eight groups, whose scales and offsets are 6-bit multiples of two units.
template <int Bits>
struct WithMinima {
  using Batch = Encoded<32>;
  static constexpr float highest = (1 << Bits) - 1;

  static HWY_INLINE Loss encode(const float* in, std::uint8_t* out) {
    Batch blocks;
    std::array<Lanes<32>, batch / lanes> groups;
    for (std::size_t at = 0; at < batch; at += lanes) {
      groups[at / lanes].load(in + 32 * at);
      const auto line = groups[at / lanes].fit_line(highest, 12, true);
      hn::Store(line.scale, Floats(), &blocks.scales[at]);
      hn::Store(line.offset, Floats(), &blocks.offsets[at]);
    }
    alignas(64) PerGroup scale_units;
    alignas(64) PerGroup offset_units;
    share_units<8>(blocks.scales, 63, scale_units);
    share_units<8>(blocks.offsets, 63, offset_units);

    alignas(64) std::array<std::int32_t, batch> scales;
    alignas(64) std::array<std::int32_t, batch> offsets;
    for (std::size_t at = 0; at < batch; at += lanes) {
      const Vector scale_unit = hn::Load(Floats(), &scale_units[at]);
      const Vector offset_unit = hn::Load(Floats(), &offset_units[at]);
      const Vector scale = hn::Mul(hn::Load(Floats(), &blocks.scales[at]), inverse_of(scale_unit));
      const Vector offset =
          hn::Mul(hn::Load(Floats(), &blocks.offsets[at]), inverse_of(offset_unit));
      Choice choice;
      for (const float scale_side : {-0.5F, 0.5F}) {
        for (const float offset_side : {-0.5F, 0.5F}) {
          const Vector first = nearest_in(hn::Add(scale, all(scale_side)), 0, 63);
          const Vector second = nearest_in(hn::Add(offset, all(offset_side)), 0, 63);
          choice.offer(groups[at / lanes].error(hn::Mul(first, scale_unit),
                                                hn::Mul(second, offset_unit), highest),
                       first, second);
        }
      }
      hn::Store(hn::Mul(choice.first, scale_unit), Floats(), &blocks.scales[at]);
      hn::Store(hn::Mul(choice.second, offset_unit), Floats(), &blocks.offsets[at]);
      hn::Store(hn::NearestInt(choice.first), hn::RebindToSigned<Floats>(), &scales[at]);
      hn::Store(hn::NearestInt(choice.second), hn::RebindToSigned<Floats>(), &offsets[at]);
    }
    const Loss loss = blocks.round(in, Bits, 0);
    for (std::size_t first = 0; first < batch; first += 8, out += 16 + 32 * Bits) {
      store_half(scale_units[first], out);
      store_half(offset_units[first], out + 2);
      for (std::size_t at = 0; at < 4; ++at) {
        const std::size_t front = first + at;
        const std::size_t back = front + 4;
        out[4 + at] = static_cast<std::uint8_t>(scales[front] | scales[back] >> 4 << 6);
        out[8 + at] = static_cast<std::uint8_t>(offsets[front] | offsets[back] >> 4 << 6);
        out[12 + at] = static_cast<std::uint8_t>((scales[back] & 15) | offsets[back] << 4);
      }
      if constexpr (Bits == 5) blocks.pack(32 * first, 256, 32, 4, 1, out + 16);
      blocks.pack(32 * first, 256, 32, 0, 4, out + (Bits == 5 ? 48 : 16));
    }
    return loss;
  }
};

/// Sixteen groups, whose scales are 8-bit multiples of one unit.
struct Q6K {
  using Batch = Encoded<16>;

  static HWY_INLINE Loss encode(const float* in, std::uint8_t* out) {
    Batch block;
    std::array<Lanes<16>, batch / lanes> groups;
    for (std::size_t at = 0; at < batch; at += lanes) {
      groups[at / lanes].load(in + 16 * at);
      hn::Store(hn::Div(groups[at / lanes].peak(), all(-32)), Floats(), &block.scales[at]);
    }
    alignas(64) PerGroup units;
    share_units<16>(block.scales, 124, units);
    const Vector unit = all(units[0]);
    for (std::size_t at = 0; at < batch; at += lanes) {
      const Vector tightest = hn::Mul(hn::Load(Floats(), &block.scales[at]), inverse_of(unit));
      Choice choice;
      // A wider step often falls nearer to so few values.
      for (int step = -1; step < 7; ++step) {
        const Vector more = hn::CopySign(all(1), tightest);
        const Vector scale =
            nearest_in(hn::MulAdd(more, all(static_cast<float>(step)), tightest), -128, 127);
        choice.offer(groups[at / lanes].error(hn::Mul(scale, unit), -32, 31), scale);
      }
      hn::Store(hn::Mul(choice.first, unit), Floats(), &block.scales[at]);
      const hn::Rebind<std::int8_t, Floats> narrow;
      hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(choice.first)), narrow,
                 reinterpret_cast<std::int8_t*>(out + 192 + at));
    }
    const Loss loss = block.round(in, 6, 32);
    block.pack(0, 256, 64, 0, 4, out);
    block.pack(0, 256, 32, 4, 2, out + 128);
    store_half(units[0], out + 208);
    return loss;
  }
};

template <class Codec>
Loss encode(const BlockType& type, std::span<const float> in, std::uint8_t* out) {
  constexpr std::size_t values = Codec::Batch::values;
  Loss loss{.count = in.size()};
  for (; in.size() >= values; in = in.subspan(values), out += values / type.values * type.bytes) {
    loss += Codec::encode(in.data(), out);
  }
  if (!in.empty()) {
    std::array<float, values> padded{};
    std::array<std::uint8_t, 2 * values> bytes;
    std::ranges::copy(in, padded.begin());
    loss += Codec::encode(padded.data(), bytes.data());
    std::copy_n(bytes.begin(), in.size() / type.values * type.bytes, out);
  }
  return loss;
}

}  // namespace

auto encoder_on_target(BlockId id)
    -> Loss (*)(const BlockType&, std::span<const float>, std::uint8_t*) {
  // clang-format off
  switch (id) {
    case BlockId::q4_0: return encode<Small<4, false>>;
    case BlockId::q4_1: return encode<Small<4, true>>;
    case BlockId::q5_0: return encode<Small<5, false>>;
    case BlockId::q5_1: return encode<Small<5, true>>;
    case BlockId::q8_0: return encode<Small<8, false>>;
    case BlockId::q4_k: return encode<WithMinima<4>>;
    case BlockId::q5_k: return encode<WithMinima<5>>;
    case BlockId::q6_k: return encode<Q6K>;
    default: fail(ErrorCode::unsupported, "{} blocks cannot be written", block_type(id).name);
  }
  // clang-format on
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

Loss encode_blocks(BlockId id, std::span<const float> in, std::byte* out,
                   const float* /*importance*/) {
  const auto encode = TENSORKEEP_DISPATCH(encoder_on_target)(id);
  return encode(block_type(id), in, reinterpret_cast<std::uint8_t*>(out));
}

}  // namespace tensorkeep
#endif
