// The IQ2 and IQ3 types, whose values are signs, points of a lattice, and a scale for each group.
#include <array>

#include "core/kernels/simd_dispatch.hpp"
#include "transforms/blocks/encoders.hpp"
#include "transforms/blocks/half.hpp"
#include "transforms/blocks/lattice_index.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "transforms/blocks/encode_lattice.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "transforms/blocks/batch-inl.hpp"
#include "transforms/blocks/lattice_fit-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

/// A block, before it is packed. A group's scale is `unit * (2 * step + 1)`, over a divisor.
struct LatticeBlock {
  std::array<std::uint32_t, 16> steps;
  std::array<std::uint32_t, 64> points;
  /// For each eight values.
  std::array<std::uint32_t, 32> signs;

  /// The step of a group of 32 values, and its signs without those that parity gives.
  HWY_INLINE std::uint32_t signs_and_step(std::size_t group) const {
    std::uint32_t word = steps[group] << 28U;
    for (std::size_t at = 0; at < 4; ++at) word |= (signs[4 * group + at] & 127U) << (7 * at);
    return word;
  }
};

/// Stores `bits` bits, at `from` in each of `count` numbers, side by side.
HWY_INLINE void pack_fields(const std::uint32_t* numbers, std::size_t count, unsigned from,
                            unsigned bits, std::uint8_t* out) {
  for (std::size_t byte = 0; byte < count * bits / 8; ++byte) {
    std::uint32_t packed = 0;
    for (unsigned shift = 0; shift < 8; shift += bits)
      packed |= (*numbers++ >> from & ((1U << bits) - 1)) << shift;
    out[byte] = static_cast<std::uint8_t>(packed);
  }
}

struct LatticeFormat {
  BlockId id;
  /// The values that share a scale.
  std::size_t group;
  std::size_t coordinates;
  bool has_parity;
  float divisor;
  /// The RMS of the levels that suit normally distributed values.
  float usual_level;
  /// The scales to try for a group, in multiples of a first guess.
  Sweep trials;
};

struct Iq2Xxs {
  static constexpr LatticeFormat format{BlockId::iq2_xxs, 32, 8, true, 8, 21, {0.6F, 1.16F, 3}};

  static HWY_INLINE void pack(const LatticeBlock& block, std::uint8_t* out) {
    for (std::size_t group = 0; group < 8; ++group) {
      pack_fields(&block.points[4 * group], 4, 0, 8, out + 2 + 8 * group);
      store_number(block.signs_and_step(group), out + 6 + 8 * group);
    }
  }
};

struct Iq2Xs {
  static constexpr LatticeFormat format{BlockId::iq2_xs, 16, 8, true, 8, 22, {0.68F, 1.2F, 3}};

  static HWY_INLINE void pack(const LatticeBlock& block, std::uint8_t* out) {
    for (std::size_t at = 0; at < 32; ++at)
      store_number(static_cast<std::uint16_t>(block.points[at] | block.signs[at] << 9U),
                   out + 2 + 2 * at);
    pack_fields(block.steps.data(), 16, 0, 4, out + 66);
  }
};

struct Iq2S {
  static constexpr LatticeFormat format{BlockId::iq2_s, 16, 8, false, 8, 22, {0.76F, 1.24F, 3}};

  static HWY_INLINE void pack(const LatticeBlock& block, std::uint8_t* out) {
    pack_fields(block.points.data(), 32, 0, 8, out + 2);
    pack_fields(block.signs.data(), 32, 0, 8, out + 34);
    pack_fields(block.points.data(), 32, 8, 2, out + 66);
    pack_fields(block.steps.data(), 16, 0, 4, out + 74);
  }
};

struct Iq3Xxs {
  static constexpr LatticeFormat format{BlockId::iq3_xxs, 32, 4, true, 4, 25, {0.8F, 1.2F, 3}};

  static HWY_INLINE void pack(const LatticeBlock& block, std::uint8_t* out) {
    pack_fields(block.points.data(), 64, 0, 8, out + 2);
    for (std::size_t group = 0; group < 8; ++group)
      store_number(block.signs_and_step(group), out + 66 + 4 * group);
  }
};

struct Iq3S {
  static constexpr LatticeFormat format{BlockId::iq3_s, 32, 4, false, 1, 6.5F, {0.84F, 1.2F, 3}};

  static HWY_INLINE void pack(const LatticeBlock& block, std::uint8_t* out) {
    pack_fields(block.points.data(), 64, 0, 8, out + 2);
    pack_fields(block.points.data(), 64, 8, 1, out + 66);
    pack_fields(block.signs.data(), 32, 0, 8, out + 74);
    pack_fields(block.steps.data(), 8, 0, 4, out + 106);
  }
};

/// Fits a scale to each group, takes the block's unit from the largest, and then tries the steps
/// on either side of each group's own scale.
template <class Type>
class LatticeCodec {
  static constexpr LatticeFormat format = Type::format;
  static constexpr std::size_t block_groups = 256 / format.group;
  using Group = LatticeLanes<format.group, format.coordinates>;
  using Match = typename Group::Match;
  using Blocks = std::array<LatticeBlock, batch / block_groups>;

 public:
  static constexpr std::size_t values = batch * format.group;

  static HWY_NOINLINE Loss encode(const float* in, const float* importance, std::uint8_t* out) {
    const LatticeIndex& lattice = lattice_index(format.id);
    std::array<Group, batch / lanes> groups;
    // Times the divisor, which is a power of two.
    alignas(64) PerGroup scales;
    for (std::size_t at = 0; at < batch; at += lanes) {
      groups[at / lanes].load(lattice, format.has_parity, in, importance, at);
      const Vector scale = fit_scale(groups[at / lanes], lattice.levels.back());
      hn::Store(hn::Mul(scale, all(format.divisor)), Floats(), &scales[at]);
    }
    Multiples odd;
    share_units<block_groups>(scales, 31, odd.units);
    std::array<Match, batch / lanes> matches;
    for (std::size_t at = 0; at < batch; at += lanes) {
      const Vector count =
          fit_count(groups[at / lanes], odd.measure(scales, at),
                    hn::Div(odd.unit(at), all(format.divisor)), matches[at / lanes]);
      odd.set(at, count, scales);
    }

    Loss loss;
    Blocks blocks;
    for (std::size_t at = 0; at < batch; at += lanes) {
      const Vector scale = hn::Div(hn::Load(Floats(), &scales[at]), all(format.divisor));
      loss += groups[at / lanes].loss(matches[at / lanes], scale);
      collect(lattice, groups[at / lanes], matches[at / lanes], at, blocks);
    }
    const std::size_t bytes = block_type(format.id).bytes;
    for (std::size_t index = 0; index < blocks.size(); ++index, out += bytes) {
      for (std::size_t group = 0; group < block_groups; ++group)
        blocks[index].steps[group] =
            static_cast<std::uint32_t>(odd[index * block_groups + group] / 2);
      store_half(odd.units[index * block_groups], out);
      Type::pack(blocks[index], out);
    }
    return loss;
  }

 private:
  /// Matches at a few scales, and returns the best of the scales that least squares fit to them.
  static HWY_INLINE Vector fit_scale(const Group& group, float top_level) {
    const Vector usual = group.scale_for(format.usual_level);
    const Vector unclipped = hn::Div(group.peak(), all(top_level));
    const Vector guess = hn::Sqrt(hn::Mul(usual, unclipped));
    Choice choice;
    for (int trial = 0; trial < format.trials.count; ++trial) {
      const auto sums = group.weighted_sums(group.match(hn::Mul(guess, all(format.trials[trial]))));
      const Vector scale = hn::Max(hn::Mul(sums.products, inverse_of(sums.level_squares)), all(0));
      choice.offer(hn::Neg(hn::Mul(scale, sums.products)), scale);
    }
    return choice.first;
  }

  /// The better of the odd multiples of `unit`, up to 31, on either side of `wanted`.
  static HWY_INLINE Vector fit_count(const Group& group, Vector wanted, Vector unit, Match& best) {
    const Vector step = nearest_in(mul_sub(wanted, all(0.5F), all(1)), 0, 14);
    const Vector below = mul_add(step, all(2), all(1));
    const Vector above = hn::Add(below, all(2));
    best = group.match(hn::Mul(below, unit));
    const Match other = group.match(hn::Mul(above, unit));
    const auto is_above = hn::Lt(other.error, best.error);
    for (std::size_t point = 0; point < Group::points; ++point)
      best.keys[point] =
          hn::IfThenElse(hn::RebindMask(Integers(), is_above), other.keys[point], best.keys[point]);
    return hn::IfThenElse(is_above, above, below);
  }

  /// Moves the points and the signs of the groups from `first` out of their lanes.
  static HWY_INLINE void collect(const LatticeIndex& lattice, const Group& group,
                                 const Match& match, std::size_t first, Blocks& blocks) {
    alignas(64) std::array<std::int32_t, lanes> numbers;
    for (std::size_t point = 0; point < Group::points; ++point) {
      hn::Store(match.keys[point], Integers(), numbers.data());
      for (std::size_t at = first; at < first + lanes; ++at)
        blocks[at / block_groups].points[at % block_groups * Group::points + point] =
            lattice.numbers[numbers[at - first]];
    }
    constexpr std::size_t eights = format.group / 8;
    for (std::size_t eight = 0; eight < eights; ++eight) {
      hn::Store(group.signs(eight), Integers(), numbers.data());
      for (std::size_t at = first; at < first + lanes; ++at)
        blocks[at / block_groups].signs[at % block_groups * eights + eight] = numbers[at - first];
    }
  }
};

}  // namespace

BlockEncoder lattice_encoder_on_target(BlockId id) {
  // clang-format off
  switch (id) {
    case BlockId::iq2_xxs: return encode_batches<LatticeCodec<Iq2Xxs>>;
    case BlockId::iq2_xs: return encode_batches<LatticeCodec<Iq2Xs>>;
    case BlockId::iq2_s: return encode_batches<LatticeCodec<Iq2S>>;
    case BlockId::iq3_xxs: return encode_batches<LatticeCodec<Iq3Xxs>>;
    case BlockId::iq3_s: return encode_batches<LatticeCodec<Iq3S>>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

BlockEncoder lattice_block_encoder(BlockId id) {
  return TENSORKEEP_DISPATCH(lattice_encoder_on_target)(id);
}

}  // namespace tensorkeep
#endif
