// The values that codes stand for, before scaling. Highway includes this once for each instruction
// set.
#if defined(TENSORKEEP_BLOCKS_LEVELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_BLOCKS_LEVELS_INL
#undef TENSORKEEP_BLOCKS_LEVELS_INL
#else
#define TENSORKEEP_BLOCKS_LEVELS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>

#include "transforms/blocks/fit-inl.hpp"
#include "transforms/blocks/lattices.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {

using Integers = hn::RebindToSigned<Floats>;
using IntegerVector = hn::Vec<Integers>;

/// The entry at each index, from a table whose first entry is 0.
HWY_INLINE Vector look_up(const std::array<std::uint8_t, 16>& table, IntegerVector indices) {
#if HWY_TARGET == HWY_SCALAR
  return all(table[hn::GetLane(indices) & 15]);
#else
  // The three upper bytes of each lane fetch the first entry.
  const auto bytes = hn::LoadDup128(hn::Repartition<std::uint8_t, Floats>(), table.data());
  return hn::ConvertTo(Floats(), hn::TableLookupBytes(hn::BitCast(Integers(), bytes), indices));
#endif
}

// Each kind of levels gives the `nearest` level to a value, and that level's `code`.

template <int Lowest, int Highest>
struct EvenLevels {
  static constexpr float lowest = Lowest;
  static constexpr float highest = Highest;

  static HWY_INLINE Vector nearest(Vector value) { return nearest_in(value, lowest, highest); }
  static HWY_INLINE IntegerVector code(Vector value) {
    return hn::NearestInt(hn::Sub(nearest(value), all(lowest)));
  }
};

/// Those of IQ4_NL and IQ4_XS, which lie closer together near zero.
struct Iq4Levels {
  static constexpr float lowest = iq4_levels.front();
  static constexpr float highest = iq4_levels.back();

  static HWY_INLINE Vector nearest(Vector value) {
    return hn::Add(look_up(above_lowest, code(value)), all(lowest));
  }

  /// The polynomial was fitted to pass from code to code midway between two levels, and misses by
  /// at most 0.04 of a step.
  static HWY_INLINE IntegerVector code(Vector value) {
    const Vector inside = hn::Min(hn::Max(value, all(lowest)), all(highest));
    Vector sum = mul_add(all(8.468523e-11F), inside, all(3.227451e-11F));
    sum = mul_add(sum, inside, all(-2.755233e-6F));
    sum = mul_add(sum, inside, all(-4.757836e-6F));
    sum = mul_add(sum, inside, all(0.08521226F));
    return hn::NearestInt(mul_add(sum, inside, all(7.88744F)));
  }

  alignas(16) static constexpr std::array<std::uint8_t, 16> above_lowest = [] {
    std::array<std::uint8_t, 16> table{};
    for (std::size_t at = 0; at < 16; ++at)
      table[at] = static_cast<std::uint8_t>(iq4_levels[at] - iq4_levels[0]);
    return table;
  }();
};

/// The FP4 numbers: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and their negatives.
struct E2m1Levels {
  static HWY_INLINE Vector nearest(Vector value) { return hn::CopySign(magnitude(value), value); }

  static HWY_INLINE IntegerVector code(Vector value) {
    const Vector level = magnitude(value);
    const Vector rank = hn::Min(hn::Min(hn::Add(level, level), hn::Add(level, all(2))),
                                mul_add(level, all(0.5F), all(4)));
    return hn::NearestInt(hn::Add(rank, hn::IfThenElseZero(hn::Lt(value, all(-0.25F)), all(8))));
  }

  /// Rounds as `to_half` does.
  static HWY_INLINE Vector magnitude(Vector value) {
    const Vector inside = hn::Min(hn::Abs(value), all(6));
    const Vector anchor = hn::Mul(hn::And(hn::Max(inside, all(1)), all(infinity)), all(0x1p22F));
    return hn::Sub(hn::Add(inside, anchor), anchor);
  }
};

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
