// Choosing scales for groups of values. Each lane of a vector works on a group of its own, so no
// sum crosses lanes. Highway includes this once for each instruction set.
#if defined(TENSORKEEP_BLOCKS_FIT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_BLOCKS_FIT_INL
#undef TENSORKEEP_BLOCKS_FIT_INL
#else
#define TENSORKEEP_BLOCKS_FIT_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>

#include "transforms/blocks/arithmetic-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector nearest_in(Vector value, float lowest, float highest) {
  return hn::Round(hn::Min(hn::Max(value, all(lowest)), all(highest)));
}

/// 0 where the inverse would not be finite.
HWY_INLINE Vector inverse_of(Vector value) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(value), all(1e-30F)), hn::Div(all(1), value));
}

/// The nearest F16, or infinity.
HWY_INLINE Vector to_half(Vector value) {
  const Vector magnitude = hn::Abs(value);
  // Adding a float whose last place is the F16's makes the hardware do the rounding.
  const Vector anchor =
      hn::Mul(hn::And(hn::Max(magnitude, all(0x1p-14F)), all(infinity)), all(0x1p13F));
  const Vector rounded = hn::Sub(hn::Add(magnitude, anchor), anchor);
  return hn::CopySign(hn::IfThenElse(hn::Le(rounded, all(65504)), rounded, all(infinity)), value);
}

/// Values are `code * scale - offset`.
struct Line {
  Vector scale;
  Vector offset;
};

/// One group of `Size` values in each lane.
template <std::size_t Size>
class Lanes {
 public:
  static constexpr bool is_weighted = false;

  /// From the groups that start at group `first` of `in`.
  HWY_INLINE void load(const float* in, const float* /*importance*/, std::size_t first) {
    load_across(in + first * Size, values_);
    low = high = values_[0];
    for (const Vector value : values_) {
      low = lesser(low, value);
      high = greater(high, value);
    }
  }

  /// The value of the largest magnitude.
  HWY_INLINE Vector peak() const { return hn::IfThenElse(hn::Gt(hn::Neg(low), high), low, high); }

  /// The squared error of `level * scale`, with the nearest levels.
  template <class Levels>
  HWY_INLINE Vector error(Vector scale) const {
    const Vector inverse = inverse_of(scale);
    Vector even = all(0);
    Vector odd = all(0);
    for (std::size_t at = 0; at < Size; at += 2) {
      even = add_error<Levels>(even, values_[at], scale, inverse);
      odd = add_error<Levels>(odd, values_[at + 1], scale, inverse);
    }
    return hn::Add(even, odd);
  }

  /// The same for `level * scale - offset`.
  template <class Levels>
  HWY_INLINE Vector error(Vector scale, Vector offset) const {
    const Vector inverse = inverse_of(scale);
    Vector even = all(0);
    Vector odd = all(0);
    for (std::size_t at = 0; at < Size; at += 2) {
      even = add_error<Levels>(even, hn::Add(values_[at], offset), scale, inverse);
      odd = add_error<Levels>(odd, hn::Add(values_[at + 1], offset), scale, inverse);
    }
    return hn::Add(even, odd);
  }

  /// Rounds to several grids of codes from 0 to `highest`, fits a line to each by least squares,
  /// and returns the best. With `from_zero`, the offset is never negative.
  HWY_INLINE Line fit_line(float highest, int grids, bool from_zero) const {
    const Vector bottom = from_zero ? lesser(low, all(0)) : low;
    const Vector middle = hn::Mul(hn::Add(bottom, high), all(0.5F));
    const Vector per_span = inverse_of(hn::Sub(high, bottom));
    Vector mean = all(0);
    for (const Vector value : values_) mean = mul_add(value, all(1.0F / Size), mean);

    Line best{hn::Div(hn::Sub(high, bottom), all(highest)), hn::Neg(bottom)};
    Vector best_gain = all(0);
    for (int grid = 0; grid < grids; ++grid) {
      // The grids differ in how many steps the values span, and in where the steps fall.
      const float steps =
          highest - 0.9F + 2.1F * static_cast<float>(grid) / static_cast<float>(grids - 1);
      const float centre = highest / 2 + 0.3F * static_cast<float>(grid % 3 - 1);
      const Vector inverse = hn::Mul(per_span, all(steps));
      const Vector shift = neg_mul_add(middle, inverse, all(centre));
      Vector sum = all(0);
      Vector squares = all(0);
      Vector products = all(0);
      for (const Vector value : values_) {
        const Vector code = nearest_in(mul_add(value, inverse, shift), 0, highest);
        sum = hn::Add(sum, code);
        squares = mul_add(code, code, squares);
        products = mul_add(code, value, products);
      }
      const Vector mean_code = hn::Mul(sum, all(1.0F / Size));
      const Vector covariance = neg_mul_add(sum, mean, products);
      const Vector scale = hn::Mul(covariance, inverse_of(neg_mul_add(sum, mean_code, squares)));
      const Vector offset = mul_sub(scale, mean_code, mean);
      // By how much the line lowers the squared error.
      const Vector gain = hn::Mul(scale, covariance);
      const auto is_better =
          hn::And(hn::Gt(gain, best_gain), hn::Ge(offset, all(from_zero ? 0 : -infinity)));
      best = {hn::IfThenElse(is_better, scale, best.scale),
              hn::IfThenElse(is_better, offset, best.offset)};
      best_gain = hn::IfThenElse(is_better, gain, best_gain);
    }
    return best;
  }

  Vector low;
  Vector high;

 protected:
  /// From groups that lie one after the other.
  static HWY_INLINE void load_across(const float* in, Vector* out) {
    for (std::size_t first = 0; first < Size; first += lanes) {
      Vector* square = out + first;
      for (std::size_t row = 0; row < lanes; ++row)
        square[row] = hn::LoadU(Floats(), in + row * Size + first);
      transpose(square);
    }
  }

  Vector values_[Size];

 private:
  template <class Levels>
  static HWY_INLINE Vector add_error(Vector sum, Vector value, Vector scale, Vector inverse) {
    const Vector error = neg_mul_add(Levels::nearest(hn::Mul(value, inverse)), scale, value);
    return mul_add(error, error, sum);
  }

  /// Parting the even lanes from the odd, once for each bit of a lane's index, transposes.
  static HWY_INLINE void transpose([[maybe_unused]] Vector* square) {
#if HWY_TARGET != HWY_SCALAR
    for (std::size_t round = 1; round < lanes; round *= 2) {
      Vector parted[lanes];
      for (std::size_t pair = 0; pair < lanes / 2; ++pair) {
        parted[pair] = hn::ConcatEven(Floats(), square[2 * pair + 1], square[2 * pair]);
        parted[lanes / 2 + pair] = hn::ConcatOdd(Floats(), square[2 * pair + 1], square[2 * pair]);
      }
      for (std::size_t row = 0; row < lanes; ++row) square[row] = parted[row];
    }
#endif
  }
};

/// Keeps, in each lane, the pair of numbers that gave the least error.
struct Choice {
  Vector first = all(0);
  Vector second = all(0);
  Vector least = all(infinity);

  HWY_INLINE Choice() {}  // NOLINT(modernize-use-equals-default): it needs this target's attributes

  HWY_INLINE void offer(Vector error, Vector new_first, Vector new_second = all(0)) {
    const auto is_better = hn::Lt(error, least);
    first = hn::IfThenElse(is_better, new_first, first);
    second = hn::IfThenElse(is_better, new_second, second);
    least = hn::IfThenElse(is_better, error, least);
  }
};

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
