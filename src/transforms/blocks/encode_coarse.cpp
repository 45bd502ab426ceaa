// The types with few levels: Q2_K, Q3_K, IQ4_NL, IQ4_XS and MXFP4.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/kernels/simd_dispatch.hpp"
#include "transforms/blocks/encoders.hpp"
#include "transforms/blocks/half.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transforms/blocks/encode_coarse.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "transforms/blocks/batch-inl.hpp"
#include "transforms/blocks/weighted_fit-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

/// Sixteen groups, whose scales and offsets are 4-bit multiples of two units.
struct Q2K {
  static constexpr std::size_t values = Encoded<16>::values;
  using Levels = EvenLevels<0, 3>;

  static HWY_INLINE Loss encode(const float* in, const float* importance, std::uint8_t* out) {
    Encoded<16> block;
    std::array<WeightedLanes<16>, batch / lanes> groups;
    for (std::size_t at = 0; at < batch; at += lanes) {
      groups[at / lanes].load(in, importance, at);
      const Line line = groups[at / lanes].fit_line<Levels>({3.2F, 4.1F, 5}, true);
      hn::Store(line.scale, Floats(), &block.scales[at]);
      hn::Store(line.offset, Floats(), &block.offsets[at]);
    }
    const auto [scales, offsets] = snap_lines<Levels>(groups, 15, block);
    const Loss loss = block.round<Levels>(in);
    for (std::size_t group = 0; group < 16; ++group)
      out[group] = static_cast<std::uint8_t>(scales[group] | offsets[group] << 4);
    block.pack(0, 256, 32, 0, 2, out + 16);
    store_half(scales.units[0], out + 80);
    store_half(offsets.units[0], out + 82);
    return loss;
  }
};

/// Chooses scales from -32 to 31 times a unit that 256 values share.
template <class Levels, std::size_t Size>
HWY_INLINE Multiples fit_signed_scales(const float* in, const float* importance,
                                       const PeakGrids& grids, Encoded<Size>& blocks) {
  std::array<WeightedLanes<Size>, batch / lanes> groups;
  for (std::size_t at = 0; at < batch; at += lanes) {
    groups[at / lanes].load(in, importance, at);
    hn::Store(groups[at / lanes].template fit_scale<Levels>(grids), Floats(), &blocks.scales[at]);
  }
  Multiples scales;
  share_units<256 / Size>(blocks.scales, 32, scales.units);
  for (std::size_t first = 0; first < batch; first += 256 / Size) {
    float lowest = 0;
    float highest = 0;
    for (std::size_t at = first; at < first + 256 / Size; ++at) {
      lowest = std::min(lowest, blocks.scales[at]);
      highest = std::max(highest, blocks.scales[at]);
    }
    // Only the negative multiples reach 32.
    const float unit = std::copysign(scales.units[first], -lowest - highest);
    std::fill_n(&scales.units[first], 256 / Size, unit);
  }
  for (std::size_t at = 0; at < batch; at += lanes) {
    const Vector wanted = scales.measure(blocks.scales, at);
    Choice choice;
    for (const float side : {-0.5F, 0.5F}) {
      const Vector count = nearest_in(hn::Add(wanted, all(side)), -32, 31);
      choice.offer(groups[at / lanes].template error<Levels>(hn::Mul(count, scales.unit(at))),
                   count);
    }
    scales.set(at, choice.first, blocks.scales);
  }
  return scales;
}

struct Q3K {
  static constexpr std::size_t values = Encoded<16>::values;
  using Levels = EvenLevels<-4, 3>;

  static HWY_INLINE Loss encode(const float* in, const float* importance, std::uint8_t* out) {
    Encoded<16> block;
    // It can pay to clip a peak that matters little.
    const PeakGrids grids = importance != nullptr ? PeakGrids{{0.83F, 1.34F, 7}, {1, 1.3F, 2}}
                                                  : PeakGrids{{0.85F, 1.15F, 3}};
    const Multiples scales = fit_signed_scales<Levels>(in, importance, grids, block);
    const Loss loss = block.round<Levels>(in);
    block.pack(0, 256, 32, 2, 1, out);
    block.pack(0, 256, 32, 0, 2, out + 32);
    for (std::size_t at = 0; at < 8; ++at)
      out[96 + at] = static_cast<std::uint8_t>((scales[at] & 15) | (scales[at + 8] & 15) << 4);
    for (std::size_t at = 0; at < 4; ++at) {
      int tops = 0;
      for (std::size_t part = 0; part < 4; ++part)
        tops |= (scales[at + 4 * part] + 32) >> 4 << (2 * part);
      out[104 + at] = static_cast<std::uint8_t>(tops);
    }
    store_half(scales.units[0], out + 108);
    return loss;
  }
};

constexpr PeakGrids iq4_grids{{0.8F, 1.2F, 5}, {0.9F, 1.2F, 4}};

struct Iq4Xs {
  static constexpr std::size_t values = Encoded<32>::values;

  static HWY_INLINE Loss encode(const float* in, const float* importance, std::uint8_t* out) {
    Encoded<32> blocks;
    const Multiples scales = fit_signed_scales<Iq4Levels>(in, importance, iq4_grids, blocks);
    const Loss loss = blocks.round<Iq4Levels>(in);
    for (std::size_t first = 0; first < batch; first += 8, out += 136) {
      std::uint32_t tops = 0;
      std::uint32_t bottoms = 0;
      for (std::size_t group = 0; group < 8; ++group) {
        const auto stored = static_cast<std::uint32_t>(scales[first + group] + 32);
        tops |= stored >> 4U << (2 * group);
        bottoms |= (stored & 15U) << (4 * group);
      }
      store_half(scales.units[first], out);
      store_number(static_cast<std::uint16_t>(tops), out + 2);
      store_number(bottoms, out + 4);
      blocks.pack(32 * first, 256, 16, 0, 4, out + 8);
    }
    return loss;
  }
};

struct Iq4Nl {
  static constexpr std::size_t values = Encoded<32>::values;

  static HWY_INLINE Loss encode(const float* in, const float* importance, std::uint8_t* out) {
    Encoded<32> blocks;
    for (std::size_t at = 0; at < batch; at += lanes) {
      WeightedLanes<32> group;
      group.load(in, importance, at);
      hn::Store(to_half(group.fit_scale<Iq4Levels>(iq4_grids)), Floats(), &blocks.scales[at]);
    }
    const Loss loss = blocks.round<Iq4Levels>(in);
    for (std::size_t block = 0; block < batch; ++block, out += 18) {
      store_half(blocks.scales[block], out);
      blocks.pack(32 * block, 32, 16, 0, 4, out + 2);
    }
    return loss;
  }
};

/// Each scale is a power of two.
struct Mxfp4 {
  static constexpr std::size_t values = Encoded<32>::values;

  static HWY_INLINE Loss encode(const float* in, const float* /*importance*/, std::uint8_t* out) {
    Encoded<32> blocks;
    for (std::size_t at = 0; at < batch; at += lanes) {
      Lanes<32> group;
      group.load(in, nullptr, at);
      const Vector power = hn::And(group.peak(), all(infinity));
      Choice choice;
      // The first scale clips a peak of between 6 and 8 times itself, and the second is coarser.
      for (const float share : {0.25F, 0.5F}) {
        const Vector scale = hn::Mul(power, all(share));
        choice.offer(group.error<E2m1Levels>(scale), scale);
      }
      hn::Store(choice.first, Floats(), &blocks.scales[at]);
    }
    const Loss loss = blocks.round<E2m1Levels>(in);
    for (std::size_t block = 0; block < batch; ++block, out += 17) {
      out[0] = static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(blocks.scales[block]) >> 23U);
      blocks.pack(32 * block, 32, 16, 0, 4, out + 1);
    }
    return loss;
  }
};

}  // namespace

BlockEncoder coarse_encoder_on_target(BlockId id) {
  // clang-format off
  switch (id) {
    case BlockId::q2_k: return encode_batches<Q2K>;
    case BlockId::q3_k: return encode_batches<Q3K>;
    case BlockId::iq4_nl: return encode_batches<Iq4Nl>;
    case BlockId::iq4_xs: return encode_batches<Iq4Xs>;
    case BlockId::mxfp4: return encode_batches<Mxfp4>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

BlockEncoder coarse_block_encoder(BlockId id) {
  return TENSORKEEP_DISPATCH(coarse_encoder_on_target)(id);
}

}  // namespace tensorkeep
#endif
