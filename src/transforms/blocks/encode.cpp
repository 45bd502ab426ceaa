#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/kernels/simd_dispatch.hpp"
#include "transforms/blocks/encoders.hpp"
#include "transforms/blocks/half.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transforms/blocks/encode.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "transforms/blocks/batch-inl.hpp"
#include "transforms/blocks/weighted_fit-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

/// Groups without weights try as many `grids`.
template <class Levels, class Group>
HWY_INLINE Line fit_line(const Group& group, int grids, bool from_zero) {
  constexpr float highest = Levels::highest;
  if constexpr (Group::is_weighted) {
    return group.template fit_line<Levels>({highest - 1.6F, highest + 1.6F, 12}, from_zero);
  } else {
    return group.fit_line(highest, grids, from_zero);
  }
}

/// Q4_0, Q4_1, Q5_0, Q5_1 and Q8_0: each group is a block.
template <class Group, int Bits, bool HasMinimum>
struct Small {
  static constexpr std::size_t values = Encoded<32>::values;
  static constexpr int zero = HasMinimum ? 0 : 1 << (Bits - 1);
  using Levels = EvenLevels<-zero, (1 << Bits) - 1 - zero>;
  static constexpr float highest = Levels::highest;

  static HWY_INLINE Choice fit(const Group& group) {
    Choice choice;
    if constexpr (HasMinimum) {
      // Rounding to F16 can spoil the fitted line, so the plain one competes.
      const Line plain{hn::Div(hn::Sub(group.high, group.low), all(highest)), hn::Neg(group.low)};
      for (const auto& line : {plain, fit_line<Levels>(group, 6, false)}) {
        const Vector scale = to_half(line.scale);
        const Vector offset = to_half(line.offset);
        choice.offer(group.template error<Levels>(scale, offset), scale, offset);
      }
    } else if constexpr (Bits == 8) {
      for (const float steps : {127.0F, 126.0F}) {
        const Vector scale = to_half(hn::Div(hn::Abs(group.peak()), all(steps)));
        choice.offer(group.template error<EvenLevels<-127, 127>>(scale), scale);
      }
    } else if constexpr (Group::is_weighted) {
      constexpr PeakGrids grids{{0.87F, Bits == 4 ? 1.36F : 1.18F, 8}, {0.85F, 1.2F, 4}};
      const Vector scale = to_half(group.template fit_scale<Levels>(grids));
      // Rounding to F16 can spoil the fitted scale, so the plain one competes.
      for (const Vector each : {to_half(hn::Div(group.peak(), all(-zero))), scale})
        choice.offer(group.template error<Levels>(each), each);
    } else {
      for (const float more : {0.0F, -0.4F, 0.3F, 0.6F}) {
        const Vector scale = to_half(hn::Div(group.peak(), all(-zero - more)));
        choice.offer(group.template error<Levels>(scale), scale);
      }
    }
    // No choice was finite.
    choice.first = hn::IfThenElse(hn::Lt(choice.least, all(infinity)), choice.first, all(infinity));
    return choice;
  }

  static HWY_INLINE Loss encode(const float* in, const float* importance, std::uint8_t* out) {
    Encoded<32> blocks;
    for (std::size_t at = 0; at < batch; at += lanes) {
      Group group;
      group.load(in, importance, at);
      const Choice choice = fit(group);
      hn::Store(choice.first, Floats(), &blocks.scales[at]);
      hn::Store(choice.second, Floats(), &blocks.offsets[at]);
    }
    const Loss loss = blocks.round<Levels>(in);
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

/// Q4_K and Q5_K: eight groups, whose scales and offsets are 6-bit multiples of two units.
template <class Group, int Bits>
struct WithMinima {
  static constexpr std::size_t values = Encoded<32>::values;
  using Levels = EvenLevels<0, (1 << Bits) - 1>;

  static HWY_INLINE Loss encode(const float* in, const float* importance, std::uint8_t* out) {
    Encoded<32> blocks;
    std::array<Group, batch / lanes> groups;
    for (std::size_t at = 0; at < batch; at += lanes) {
      groups[at / lanes].load(in, importance, at);
      const Line line = fit_line<Levels>(groups[at / lanes], 12, true);
      hn::Store(line.scale, Floats(), &blocks.scales[at]);
      hn::Store(line.offset, Floats(), &blocks.offsets[at]);
    }
    const auto [scales, offsets] = snap_lines<Levels>(groups, 63, blocks);
    const Loss loss = blocks.round<Levels>(in);
    for (std::size_t first = 0; first < batch; first += 8, out += 16 + 32 * Bits) {
      store_half(scales.units[first], out);
      store_half(offsets.units[first], out + 2);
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
template <class Group>
struct Q6K {
  static constexpr std::size_t values = Encoded<16>::values;
  using Levels = EvenLevels<-32, 31>;

  static HWY_INLINE Loss encode(const float* in, const float* importance, std::uint8_t* out) {
    Encoded<16> block;
    std::array<Group, batch / lanes> groups;
    for (std::size_t at = 0; at < batch; at += lanes) {
      groups[at / lanes].load(in, importance, at);
      hn::Store(hn::Div(groups[at / lanes].peak(), all(-32)), Floats(), &block.scales[at]);
    }
    alignas(64) PerGroup units;
    share_units<16>(block.scales, 124, units);
    const Vector unit = all(units[0]);
    for (std::size_t at = 0; at < batch; at += lanes) {
      const Vector tightest = hn::Mul(hn::Load(Floats(), &block.scales[at]), inverse_of(unit));
      Choice choice;
      // A wider step often falls nearer to so few values.
      for (int step = Group::is_weighted ? -3 : -1; step < (Group::is_weighted ? 10 : 7); ++step) {
        const Vector more = hn::CopySign(all(1), tightest);
        const Vector scale =
            nearest_in(mul_add(more, all(static_cast<float>(step)), tightest), -128, 127);
        choice.offer(groups[at / lanes].template error<Levels>(hn::Mul(scale, unit)), scale);
      }
      hn::Store(hn::Mul(choice.first, unit), Floats(), &block.scales[at]);
      const hn::Rebind<std::int8_t, Floats> narrow;
      hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(choice.first)), narrow,
                 reinterpret_cast<std::int8_t*>(out + 192 + at));
    }
    const Loss loss = block.round<Levels>(in);
    block.pack(0, 256, 64, 0, 4, out);
    block.pack(0, 256, 32, 4, 2, out + 128);
    store_half(units[0], out + 208);
    return loss;
  }
};

template <template <std::size_t> class Group>
BlockEncoder encoder_with(BlockId id) {
  // clang-format off
  switch (id) {
    case BlockId::q4_0: return encode_batches<Small<Group<32>, 4, false>>;
    case BlockId::q4_1: return encode_batches<Small<Group<32>, 4, true>>;
    case BlockId::q5_0: return encode_batches<Small<Group<32>, 5, false>>;
    case BlockId::q5_1: return encode_batches<Small<Group<32>, 5, true>>;
    case BlockId::q8_0: return encode_batches<Small<Lanes<32>, 8, false>>;
    case BlockId::q4_k: return encode_batches<WithMinima<Group<32>, 4>>;
    case BlockId::q5_k: return encode_batches<WithMinima<Group<32>, 5>>;
    case BlockId::q6_k: return encode_batches<Q6K<Group<16>>>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace

BlockEncoder encoder_on_target(BlockId id, bool is_weighted) {
  return is_weighted ? encoder_with<WeightedLanes>(id) : encoder_with<Lanes>(id);
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

Loss encode_blocks(BlockId id, std::span<const float> in, std::byte* out, const float* importance) {
  BlockEncoder encode = TENSORKEEP_DISPATCH(encoder_on_target)(id, importance != nullptr);
  if (encode == nullptr) encode = coarse_block_encoder(id);
  if (encode == nullptr) encode = lattice_block_encoder(id);
  const BlockType& type = block_type(id);
  if (encode == nullptr) fail(ErrorCode::unsupported, "{} blocks cannot be written", type.name);
  return encode(type, in, importance, reinterpret_cast<std::uint8_t*>(out));
}

}  // namespace tensorkeep
#endif
