// Finding the nearest points of a lattice, for one group in each lane. Highway includes this once
// for each instruction set.
#if defined(TENSORKEEP_BLOCKS_LATTICE_FIT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_BLOCKS_LATTICE_FIT_INL
#undef TENSORKEEP_BLOCKS_LATTICE_FIT_INL
#else
#define TENSORKEEP_BLOCKS_LATTICE_FIT_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>

#include "transforms/blocks/lattice_index.hpp"
#include "transforms/blocks/weighted_fit-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {

/// A group of `Size` values in each lane, as signs and points of `Coordinates` magnitudes. Every
/// point of the lattice is tried, which in vectors costs less than looking up each lane's
/// neighbours.
template <std::size_t Size, std::size_t Coordinates>
class LatticeLanes {
 public:
  static constexpr std::size_t points = Size / Coordinates;

  /// The points that are nearest at some scale, and their weighted squared error.
  struct Match {
    IntegerVector keys[points];
    Vector error;
  };

  /// Sums over a group, of its magnitudes and the levels of a match.
  struct Sums {
    Vector products;
    Vector level_squares;
  };

  /// With `has_parity`, each eight values must have an even number of minus signs.
  HWY_NOINLINE void load(const LatticeIndex& lattice, bool has_parity, const float* in,
                         const float* importance, std::size_t first) {
    lattice_ = &lattice;
    for (std::size_t digit = 0; digit < digits; ++digit)
      above_lowest_[digit] = static_cast<std::uint8_t>(lattice.levels[digit] - lattice.levels[0]);
    group_.load(in, importance, first);
    for (std::size_t eight = 0; eight < Size / 8; ++eight) load_signs(eight, has_parity);
  }

  /// A bit for each of eight values.
  HWY_INLINE IntegerVector signs(std::size_t eight) const { return signs_[eight]; }

  /// The scale at which the group is as large as points of RMS `level` are.
  HWY_INLINE Vector scale_for(float level) const {
    Vector squares = all(0);
    for (const Vector each : magnitudes_) squares = mul_add(each, each, squares);
    return hn::Sqrt(hn::Mul(squares, all(1 / (level * level * Size))));
  }

  HWY_INLINE Vector peak() const { return hn::Abs(group_.peak()); }

  HWY_INLINE Match match(Vector scale) const {
    Match found;
    found.error = all(0);
    for (std::size_t point = 0; point < points; ++point)
      found.error = hn::Add(found.error, nearest(point * Coordinates, scale, found.keys[point]));
    return found;
  }

  HWY_NOINLINE Sums weighted_sums(const Match& found) const {
    Sums sums{all(0), all(0)};
    for (std::size_t at = 0; at < Size; ++at) {
      const Vector level = level_of(found, at);
      const Vector weighted = hn::Mul(level, group_.weight(at));
      sums.products = mul_add(weighted, magnitudes_[at], sums.products);
      sums.level_squares = mul_add(weighted, level, sums.level_squares);
    }
    return sums;
  }

  /// Of all lanes, without weights.
  HWY_NOINLINE Loss loss(const Match& found, Vector scale) const {
    Vector errors = all(0);
    Vector squares = all(0);
    for (std::size_t at = 0; at < Size; ++at) {
      const Vector error = neg_mul_add(level_of(found, at), scale, magnitudes_[at]);
      errors = mul_add(error, error, errors);
      squares = mul_add(magnitudes_[at], magnitudes_[at], squares);
    }
    return {hn::GetLane(hn::SumOfLanes(Floats(), errors)),
            hn::GetLane(hn::SumOfLanes(Floats(), squares))};
  }

 private:
  static constexpr std::size_t digits = Coordinates == 8 ? 3 : 8;
  static constexpr int digit_bits = Coordinates == 8 ? 2 : 3;
  static constexpr int quarter_bits = static_cast<int>(Coordinates) / 4 * digit_bits;
  static constexpr int half_bits = 2 * quarter_bits;
  static constexpr std::uint32_t quarter_mask = (1U << quarter_bits) - 1;
  static constexpr std::size_t most_halves = Coordinates == 8 ? 81 : 64;
  using Quarters = Vector[4][quarter_mask + 1];

  static HWY_INLINE IntegerVector whole(std::uint32_t number) {
    return hn::Set(Integers(), static_cast<std::int32_t>(number));
  }

  /// An odd number of minus signs is mended where a wrong sign costs least. That value's magnitude
  /// is then negative.
  HWY_INLINE void load_signs(std::size_t eight, bool has_parity) {
    IntegerVector signs = whole(0);
    IntegerVector is_odd = whole(0);
    Choice cheapest;
    for (unsigned bit = 0; bit < 8; ++bit) {
      const std::size_t at = 8 * eight + bit;
      const IntegerVector is_negative =
          hn::BroadcastSignBit(hn::BitCast(Integers(), group_.value(at)));
      signs = hn::Or(signs, hn::And(is_negative, whole(1U << bit)));
      is_odd = hn::Xor(is_odd, is_negative);
      magnitudes_[at] = hn::Abs(group_.value(at));
      // A wrong sign costs in proportion to the value and to its level, which is never 0.
      const Vector level = mul_add(peak(), all(0.3F), magnitudes_[at]);
      const Vector cost = hn::Mul(hn::Mul(magnitudes_[at], group_.weight(at)), level);
      cheapest.offer(cost, all(static_cast<float>(1U << bit)));
    }
    const IntegerVector flip =
        has_parity ? hn::And(is_odd, hn::NearestInt(cheapest.first)) : whole(0);
    signs_[eight] = hn::Xor(signs, flip);
    for (unsigned bit = 0; bit < 8; ++bit) {
      Vector& magnitude = magnitudes_[8 * eight + bit];
      magnitude = hn::IfThenElse(hn::RebindMask(Floats(), hn::Eq(flip, whole(1U << bit))),
                                 hn::Neg(magnitude), magnitude);
    }
  }

  HWY_INLINE Vector level_of(const Match& found, std::size_t at) const {
    const IntegerVector shifted = hn::ShiftRightSame(
        found.keys[at / Coordinates], static_cast<int>(at % Coordinates) * digit_bits);
    return hn::Add(look_up(above_lowest_, hn::And(shifted, whole((1U << digit_bits) - 1))),
                   all(lattice_->levels[0]));
  }

  /// The errors of each quarter of the point at `first`, by that quarter's digits.
  HWY_INLINE void weigh_quarters(std::size_t first, Vector scale, Quarters& quarters) const {
    Vector errors[Coordinates][digits];
    for (std::size_t digit = 0; digit < digits; ++digit) {
      const Vector level = hn::Mul(scale, all(lattice_->levels[digit]));
      for (std::size_t at = 0; at < Coordinates; ++at) {
        const Vector error = hn::Sub(magnitudes_[first + at], level);
        errors[at][digit] = hn::Mul(hn::Mul(error, error), group_.weight(first + at));
      }
    }
    for (std::size_t quarter = 0; quarter < 4; ++quarter) {
      for (std::size_t digit = 0; digit < digits; ++digit) {
        if constexpr (Coordinates == 4) {
          quarters[quarter][digit] = errors[quarter][digit];
        } else {
          for (std::size_t next = 0; next < digits; ++next)
            quarters[quarter][digit | next << digit_bits] =
                hn::Add(errors[2 * quarter][digit], errors[2 * quarter + 1][next]);
        }
      }
    }
  }

  /// Returns the error of the point nearest to the magnitudes from `first`.
  HWY_NOINLINE Vector nearest(std::size_t first, Vector scale, IntegerVector& key) const {
    Quarters quarters;
    weigh_quarters(first, scale, quarters);
    // Errors are not negative, so their bits compare as integers. The digits of a lower half take
    // the place of its error's last bits, and so one minimum yields both.
    const IntegerVector half_mask = whole((1U << half_bits) - 1);
    IntegerVector lowers[most_halves];
    IntegerVector* next = lowers;
    for (const std::uint32_t lower : lattice_->lowers) {
      const Vector error =
          hn::Add(quarters[0][lower & quarter_mask], quarters[1][lower >> quarter_bits]);
      *next++ = hn::Or(hn::AndNot(half_mask, hn::BitCast(Integers(), error)), whole(lower));
    }
    IntegerVector least = whole(std::numeric_limits<std::int32_t>::max());
    IntegerVector best_lower = whole(0);
    IntegerVector best_upper = whole(0);
    const std::uint8_t* members = lattice_->members.data();
    std::size_t at = 0;
    for (const LatticeIndex::Run& run : lattice_->runs) {
      IntegerVector lower = hn::Min(lowers[members[at]], lowers[members[at + 1]]);
      for (at += 2; at < run.end; at += 2)
        lower = hn::Min(lower, hn::Min(lowers[members[at]], lowers[members[at + 1]]));
      const Vector upper =
          hn::Add(quarters[2][run.upper & quarter_mask], quarters[3][run.upper >> quarter_bits]);
      const IntegerVector error = hn::BitCast(
          Integers(), hn::Add(hn::BitCast(Floats(), hn::AndNot(half_mask, lower)), upper));
      const auto is_better = hn::Lt(error, least);
      least = hn::Min(error, least);
      best_lower = hn::IfThenElse(is_better, lower, best_lower);
      best_upper = hn::IfThenElse(is_better, whole(run.upper), best_upper);
    }
    key = hn::Or(hn::And(best_lower, half_mask), hn::ShiftLeft<half_bits>(best_upper));
    return hn::BitCast(Floats(), least);
  }

  WeightedLanes<Size> group_;
  Vector magnitudes_[Size];
  IntegerVector signs_[Size / 8];
  alignas(16) std::array<std::uint8_t, 16> above_lowest_{};
  const LatticeIndex* lattice_ = nullptr;
};

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
