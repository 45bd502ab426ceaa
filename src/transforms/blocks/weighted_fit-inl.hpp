// Choosing scales for groups whose values matter unequally. Highway includes this once for each
// instruction set.
#if defined(TENSORKEEP_BLOCKS_WEIGHTED_FIT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_BLOCKS_WEIGHTED_FIT_INL
#undef TENSORKEEP_BLOCKS_WEIGHTED_FIT_INL
#else
#define TENSORKEEP_BLOCKS_WEIGHTED_FIT_INL
#endif

#include <hwy/highway.h>

#include "transforms/blocks/levels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {

/// `count` numbers, but not one alone, evenly spaced from `first` to `last`. The sweeps in use were
/// tuned for the least error on GPT-2's weights.
struct Sweep {
  float first;
  float last;
  int count;

  HWY_INLINE float operator[](int index) const {
    return first + (last - first) * static_cast<float>(index) / static_cast<float>(count - 1);
  }
};

/// Where the grids to try put a group's peak, in multiples of the lowest and of the highest level.
struct PeakGrids {
  Sweep at_lowest;
  Sweep at_highest{0, 0, 0};
};

/// One group in each lane, with a weight for the squared error of each value.
template <std::size_t Size>
class WeightedLanes : public Lanes<Size> {
 public:
  static constexpr bool is_weighted = true;

  /// From the groups that start at group `first` of `in`. `importance` may be null. Large values
  /// get no more weight, as they do in llama.cpp: that raised the KL divergence of GPT-2 and
  /// SmolLM2.
  HWY_NOINLINE void load(const float* in, const float* importance, std::size_t first) {
    Lanes<Size>::load(in, nullptr, first);
    if (importance == nullptr) {
      for (Vector& weight : weights_) weight = all(1);
      return;
    }
    Lanes<Size>::load_across(importance + first * Size, weights_);
    Vector mean = all(0);
    for (const Vector weight : weights_) mean = mul_add(weight, all(1.0F / Size), mean);
    // The floor keeps a column that the calibration text never excited from being ruined.
    const Vector inverse = inverse_of(mean);
    for (Vector& weight : weights_) weight = mul_add(weight, inverse, all(1e-3F));
  }

  HWY_INLINE Vector value(std::size_t at) const { return values_[at]; }
  HWY_INLINE Vector weight(std::size_t at) const { return weights_[at]; }

  /// The weighted squared error of `level * scale`, with the nearest levels.
  template <class Levels>
  HWY_NOINLINE Vector error(Vector scale) const {
    const Vector inverse = inverse_of(scale);
    Vector sums[2] = {all(0), all(0)};
    for (std::size_t at = 0; at < Size; at += 2) {
      sums[0] = add_error<Levels>(sums[0], values_[at], weights_[at], scale, inverse);
      sums[1] = add_error<Levels>(sums[1], values_[at + 1], weights_[at + 1], scale, inverse);
    }
    return hn::Add(sums[0], sums[1]);
  }

  /// The same for `level * scale - offset`.
  template <class Levels>
  HWY_NOINLINE Vector error(Vector scale, Vector offset) const {
    const Vector inverse = inverse_of(scale);
    Vector sums[2] = {all(0), all(0)};
    for (std::size_t at = 0; at < Size; at += 2) {
      sums[0] =
          add_error<Levels>(sums[0], hn::Add(values_[at], offset), weights_[at], scale, inverse);
      sums[1] = add_error<Levels>(sums[1], hn::Add(values_[at + 1], offset), weights_[at + 1],
                                  scale, inverse);
    }
    return hn::Add(sums[0], sums[1]);
  }

  /// Rounds to several grids, fits a scale to each by least squares, and returns the best.
  template <class Levels>
  HWY_NOINLINE Vector fit_scale(const PeakGrids& grids) const {
    const auto& [at_lowest, at_highest] = grids;
    const Vector per_peak = inverse_of(this->peak());
    Choice choice;
    for (int grid = 0; grid < at_lowest.count + at_highest.count; ++grid) {
      const float reach = grid < at_lowest.count
                              ? Levels::lowest * at_lowest[grid]
                              : Levels::highest * at_highest[grid - at_lowest.count];
      const Vector inverse = hn::Mul(per_peak, all(reach));
      Vector squares = all(0);
      Vector products = all(0);
      for (std::size_t at = 0; at < Size; ++at) {
        const Vector level = Levels::nearest(hn::Mul(values_[at], inverse));
        const Vector weighted = hn::Mul(level, weights_[at]);
        squares = mul_add(weighted, level, squares);
        products = mul_add(weighted, values_[at], products);
      }
      const Vector scale = hn::Mul(products, inverse_of(squares));
      // The error, less a sum that is the same for every grid.
      choice.offer(hn::Neg(hn::Mul(scale, products)), scale);
    }
    return choice.first;
  }

  /// The same for a line. `steps` says how many steps the values span in each grid. With
  /// `from_zero`, the offset is never negative.
  template <class Levels>
  HWY_NOINLINE Line fit_line(Sweep steps, bool from_zero) const {
    const Vector bottom = from_zero ? lesser(this->low, all(0)) : this->low;
    const Vector span = hn::Sub(this->high, bottom);
    const Vector middle = mul_add(span, all(0.5F), bottom);
    const Vector per_span = inverse_of(span);
    Vector total = all(0);
    Vector moment = all(0);
    for (std::size_t at = 0; at < Size; ++at) {
      total = hn::Add(total, weights_[at]);
      moment = mul_add(weights_[at], values_[at], moment);
    }
    const Vector per_total = inverse_of(total);
    const Vector mean = hn::Mul(moment, per_total);

    Choice choice;
    choice.first = hn::Div(span, all(Levels::highest));
    choice.second = hn::Neg(bottom);
    for (int grid = 0; grid < steps.count; ++grid) {
      const float centre = Levels::highest / 2 + 0.3F * static_cast<float>((grid + 1) % 3 - 1);
      const Vector inverse = hn::Mul(per_span, all(steps[grid]));
      const Vector shift = neg_mul_add(middle, inverse, all(centre));
      Vector sum = all(0);
      Vector squares = all(0);
      Vector products = all(0);
      for (std::size_t at = 0; at < Size; ++at) {
        const Vector level = Levels::nearest(mul_add(values_[at], inverse, shift));
        const Vector weighted = hn::Mul(level, weights_[at]);
        sum = hn::Add(sum, weighted);
        squares = mul_add(weighted, level, squares);
        products = mul_add(weighted, values_[at], products);
      }
      const Vector mean_level = hn::Mul(sum, per_total);
      const Vector covariance = neg_mul_add(sum, mean, products);
      const Vector variance = neg_mul_add(sum, mean_level, squares);
      Vector scale = hn::Mul(covariance, inverse_of(variance));
      Vector offset = mul_sub(scale, mean_level, mean);
      // The error, less a sum that is the same for every grid.
      Vector error = hn::Neg(hn::Mul(scale, covariance));
      if (from_zero) {
        const auto is_allowed = hn::Ge(offset, all(0));
        scale = hn::IfThenElse(is_allowed, scale, hn::Mul(products, inverse_of(squares)));
        offset = hn::IfThenElseZero(is_allowed, offset);
        error =
            hn::IfThenElse(is_allowed, error, neg_mul_add(scale, products, hn::Mul(mean, moment)));
      }
      // A line far from its grid comes from rounding errors, in a group of nearly equal values.
      const auto is_near = hn::Lt(hn::Abs(mul_sub(scale, inverse, all(1))), all(0.6F));
      choice.offer(hn::IfThenElse(is_near, error, all(infinity)), scale, offset);
    }
    return {choice.first, choice.second};
  }

 private:
  template <class Levels>
  static HWY_INLINE Vector add_error(Vector sum, Vector value, Vector weight, Vector scale,
                                     Vector inverse) {
    const Vector error = neg_mul_add(Levels::nearest(hn::Mul(value, inverse)), scale, value);
    return mul_add(hn::Mul(error, weight), error, sum);
  }

  using Lanes<Size>::values_;
  Vector weights_[Size];
};

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
