// From scales to codes and bytes, a batch of groups at a time. Highway includes this once for each
// instruction set.
#if defined(TENSORKEEP_BLOCKS_BATCH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_BLOCKS_BATCH_INL
#undef TENSORKEEP_BLOCKS_BATCH_INL
#else
#define TENSORKEEP_BLOCKS_BATCH_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "transforms/blocks/block_types.hpp"
#include "transforms/blocks/levels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {

using Octets = hn::CappedTag<std::uint8_t, 16>;
using PerGroup = std::array<float, batch>;

/// A batch of groups, whose values are to be `level * scale - offset`.
template <std::size_t Size>
struct Encoded {
  static constexpr std::size_t values = batch * Size;

  alignas(64) PerGroup scales;
  alignas(64) PerGroup offsets{};
  alignas(64) std::array<std::uint8_t, values> codes;

  /// Picks the codes.
  template <class Levels>
  HWY_INLINE Loss round(const float* in) {
    const hn::Rebind<std::uint8_t, Floats> narrow;
    alignas(64) PerGroup inverses;
    for (std::size_t at = 0; at < batch; at += lanes) {
      hn::Store(inverse_of(hn::Load(Floats(), &scales[at])), Floats(), &inverses[at]);
    }
    Vector errors = all(0);
    Vector squares = all(0);
    for (std::size_t at = 0; at < values; at += lanes) {
      const Vector value = hn::LoadU(Floats(), in + at);
      const Vector moved = hn::Add(value, all(offsets[at / Size]));
      const Vector steps = hn::Mul(moved, all(inverses[at / Size]));
      hn::Store(hn::DemoteTo(narrow, Levels::code(steps)), narrow, &codes[at]);
      const Vector error = neg_mul_add(Levels::nearest(steps), all(scales[at / Size]), moved);
      errors = mul_add(error, error, errors);
      squares = mul_add(value, value, squares);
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

/// For each group, a number that is stored as a whole multiple of its block's F16 unit.
struct Multiples {
  alignas(64) PerGroup units;
  alignas(64) std::array<std::int32_t, batch> counts;

  HWY_INLINE std::int32_t operator[](std::size_t group) const { return counts[group]; }
  HWY_INLINE Vector unit(std::size_t at) const { return hn::Load(Floats(), &units[at]); }

  /// How many units are in `wanted`, for the groups from `at`.
  HWY_INLINE Vector measure(const PerGroup& wanted, std::size_t at) const {
    return hn::Mul(hn::Load(Floats(), &wanted[at]), inverse_of(unit(at)));
  }

  HWY_INLINE void set(std::size_t at, Vector count, PerGroup& numbers) {
    hn::Store(hn::NearestInt(count), Integers(), &counts[at]);
    hn::Store(hn::Mul(count, unit(at)), Floats(), &numbers[at]);
  }
};

struct LineMultiples {
  Multiples scales;
  Multiples offsets;
};

/// Moves the scales and the offsets of `blocks` to the best neighbours among the multiples, up to
/// `most`, of units that 256 values share.
template <class Levels, class Groups, std::size_t Size>
HWY_INLINE LineMultiples snap_lines(const Groups& groups, float most, Encoded<Size>& blocks) {
  Multiples scales;
  Multiples offsets;
  share_units<256 / Size>(blocks.scales, most, scales.units);
  share_units<256 / Size>(blocks.offsets, most, offsets.units);
  for (std::size_t at = 0; at < batch; at += lanes) {
    const Vector scale = scales.measure(blocks.scales, at);
    const Vector offset = offsets.measure(blocks.offsets, at);
    Choice choice;
    for (const float scale_side : {-0.5F, 0.5F}) {
      for (const float offset_side : {-0.5F, 0.5F}) {
        const Vector first = nearest_in(hn::Add(scale, all(scale_side)), 0, most);
        const Vector second = nearest_in(hn::Add(offset, all(offset_side)), 0, most);
        choice.offer(groups[at / lanes].template error<Levels>(hn::Mul(first, scales.unit(at)),
                                                               hn::Mul(second, offsets.unit(at))),
                     first, second);
      }
    }
    scales.set(at, choice.first, blocks.scales);
    offsets.set(at, choice.second, blocks.offsets);
  }
  return {scales, offsets};
}

/// A `BlockEncoder`, from a codec that encodes a whole batch of `Codec::values` values.
template <class Codec>
Loss encode_batches(const BlockType& type, std::span<const float> in, const float* importance,
                    std::uint8_t* out) {
  constexpr std::size_t values = Codec::values;
  Loss loss{.count = in.size()};
  for (; in.size() >= values; in = in.subspan(values), out += values / type.values * type.bytes) {
    loss += Codec::encode(in.data(), importance, out);
    if (importance != nullptr) importance += values;
  }
  if (!in.empty()) {
    std::array<float, values> padded{};
    std::array<float, values> padded_importance{};
    std::array<std::uint8_t, 2 * values> bytes;
    std::ranges::copy(in, padded.begin());
    if (importance != nullptr) std::copy_n(importance, in.size(), padded_importance.begin());
    loss += Codec::encode(padded.data(), importance != nullptr ? padded_importance.data() : nullptr,
                          bytes.data());
    std::copy_n(bytes.begin(), in.size() / type.values * type.bytes, out);
  }
  return loss;
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
