#include "core/kernels/codes.hpp"

#include <algorithm>
#include <cmath>

#include "core/kernels/simd_dispatch.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/codes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t most_lanes = 16;
using Floats = hn::CappedTag<float, most_lanes>;
using Integers = hn::RebindToSigned<Floats>;
using Octets = hn::Rebind<std::uint8_t, Floats>;

HWY_INLINE auto all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_of(hn::Vec<Floats> lanes) {
  return hn::GetLane(hn::SumOfLanes(Floats(), lanes));
}

/// Adds the upper half to the lower until one lane is left. `SumOfLanes` promises no order.
template <class Tag>
HWY_INLINE float sum_by_halves(hn::Vec<Tag> lanes) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(Tag()) > 1) {
    using Half = hn::Half<Tag>;
    return sum_by_halves<Half>(hn::Add(hn::LowerHalf(Half(), lanes), hn::UpperHalf(Half(), lanes)));
  }
#endif
  return hn::GetLane(lanes);
}

/// Sixteen lanes, in as many vectors as that takes, whose sum is the same on every instruction set.
struct SixteenSums {
  static constexpr std::size_t vectors = most_lanes / hn::MaxLanes(Floats());
  hn::Vec<Floats> parts[vectors];

  HWY_INLINE SixteenSums() {
    for (auto& part : parts) part = all(0);
  }

  HWY_INLINE float total() {
    for (std::size_t half = vectors / 2; half > 0; half /= 2) {
      for (std::size_t at = 0; at < half; ++at) parts[at] = hn::Add(parts[at], parts[at + half]);
    }
    return sum_by_halves<Floats>(parts[0]);
  }
};

/// For widths that divide a byte. The compiler vectorises it.
template <unsigned Bits>
void unpack_bytes(const std::uint8_t* HWY_RESTRICT in, std::size_t bytes,
                  std::uint8_t* HWY_RESTRICT out) {
  for (std::size_t at = 0; at < bytes; ++at) {
    for (unsigned part = 0; part < 8 / Bits; ++part) {
      out[at * (8 / Bits) + part] =
          static_cast<std::uint8_t>((in[at] >> (part * Bits)) & ((1U << Bits) - 1));
    }
  }
}

}  // namespace

void unpack_stream_on_target(const std::uint8_t* in, std::size_t first_bit, unsigned bits,
                             std::span<std::uint8_t> out) {
  std::size_t done = 0;
  if (first_bit % 8 == 0 && bits > 1 && 8 % bits == 0) {
    const std::size_t bytes = out.size() * bits / 8;
    const auto unpack = bits == 2 ? unpack_bytes<2> : bits == 4 ? unpack_bytes<4> : unpack_bytes<8>;
    unpack(in + first_bit / 8, bytes, out.data());
    done = bytes * 8 / bits;
  }
  for (; done < out.size(); ++done) {
    const std::size_t bit = first_bit + done * bits;
    const unsigned pair = in[bit / 8] | static_cast<unsigned>(in[(bit + bits - 1) / 8]) << 8U;
    out[done] = static_cast<std::uint8_t>((pair >> (bit % 8)) & ((1U << bits) - 1));
  }
}

void unpack_words_on_target(const std::uint32_t* HWY_RESTRICT low,
                            const std::uint32_t* HWY_RESTRICT high, unsigned shift, unsigned bits,
                            std::span<std::uint8_t> out) {
  const std::uint32_t mask = (1U << bits) - 1;
  for (std::size_t at = 0; at < out.size(); ++at) {
    out[at] =
        static_cast<std::uint8_t>(((low[at] >> shift) | (high[at] << 1U << (31 - shift))) & mask);
  }
}

void look_up_on_target(const std::uint8_t* codes, std::span<const float> table,
                       std::span<float> out) {
  const std::size_t lanes = hn::Lanes(Floats());
  std::size_t at = 0;
  for (; at + lanes <= out.size(); at += lanes) {
    const auto indices = hn::PromoteTo(Integers(), hn::LoadU(Octets(), codes + at));
    const auto found = table.size() <= lanes
                           ? hn::TableLookupLanes(hn::LoadU(Floats(), table.data()),
                                                  hn::IndicesFromVec(Floats(), indices))
                           : hn::GatherIndex(Floats(), table.data(), indices);
    hn::StoreU(found, Floats(), &out[at]);
  }
  for (; at < out.size(); ++at) out[at] = table[codes[at]];
}

void scale_groups_on_target(std::span<float> values, const Groups& groups) {
  const std::size_t lanes = hn::Lanes(Floats());
  for (std::size_t at = 0, group = 0; at < values.size(); ++group) {
    const float zero = groups.zeros != nullptr ? groups.zeros[group] : 0.0F;
    const float scale = groups.scales != nullptr ? groups.scales[group] : 1.0F;
    // Adding this zero changes no sign.
    const float bias = groups.biases != nullptr ? groups.biases[group] : -0.0F;
    const std::size_t end = std::min(values.size(), (group + 1) * groups.size - groups.skipped);
    for (; at + lanes <= end; at += lanes) {
      const auto codes = hn::Sub(hn::LoadU(Floats(), &values[at]), all(zero));
      hn::StoreU(hn::Add(hn::Mul(codes, all(scale)), all(bias)), Floats(), &values[at]);
    }
    for (; at < end; ++at) values[at] = (values[at] - zero) * scale + bias;
  }
}

void look_up_in_groups_on_target(std::span<const std::uint8_t> codes, const Groups& groups,
                                 const std::byte* tables, std::byte* out) {
  const hn::CappedTag<std::uint8_t, 16> octets;
  const auto* table = reinterpret_cast<const std::uint8_t*>(tables);
  auto* to = reinterpret_cast<std::uint8_t*>(out);
  const std::uint8_t* from = codes.data();
  const std::size_t size = groups.size;
  for (std::size_t at = 0, next = size - groups.skipped; at < codes.size();
       next += size, table += 32) {
    const std::size_t end = std::min(codes.size(), next);
    if (hn::Lanes(octets) == 16) {
      auto lows = hn::Zero(octets);
      auto highs = hn::Zero(octets);
      hn::LoadInterleaved2(octets, table, lows, highs);
      for (; at + 16 <= end; at += 16) {
        const auto indices = hn::LoadU(octets, from + at);
        hn::StoreInterleaved2(hn::TableLookupBytes(lows, indices),
                              hn::TableLookupBytes(highs, indices), octets, to + 2 * at);
      }
    }
    for (; at < end; ++at) std::copy_n(table + std::size_t{2} * from[at], 2, to + 2 * at);
  }
}

void raise_maxima_on_target(std::span<const float> values, std::size_t size, float* maxima) {
  const std::size_t lanes = hn::Lanes(Floats());
  for (std::size_t at = 0; at < values.size(); ++maxima) {
    const std::size_t end = std::min(values.size(), at + size);
    auto largest = all(*maxima);
    for (; at + lanes <= end; at += lanes) {
      largest = hn::Max(hn::Abs(hn::LoadU(Floats(), &values[at])), largest);
    }
    *maxima = hn::GetLane(hn::MaxOfLanes(Floats(), largest));
    for (; at < end; ++at) *maxima = std::max(*maxima, std::abs(values[at]));
  }
}

void nearest_levels_on_target(std::span<const float> values, std::size_t size, const float* scales,
                              std::span<const float> levels, std::uint8_t* codes, float* errors) {
  for (std::size_t group = 0; group < values.size() / size; ++group) {
    // A subnormal scale has no inverse.
    const auto scale = all(scales[group]);
    const auto divisor = all(scales[group] > 0 ? scales[group] : 1.0F);
    // MXFP4's scales are chosen by these errors, so every instruction set must add them alike.
    SixteenSums sums;
    for (std::size_t at = group * size; at < (group + 1) * size;) {
      for (auto& sum : sums.parts) {
        const auto value = hn::LoadU(Floats(), &values[at]);
        const auto scaled = hn::Div(value, divisor);
        auto code = all(0);
        auto level = all(levels[0]);
        for (std::size_t next = 1; next < levels.size(); ++next) {
          const auto is_past = hn::Gt(scaled, all((levels[next - 1] + levels[next]) / 2));
          code = hn::IfThenElse(is_past, hn::Add(code, all(1)), code);
          level = hn::IfThenElse(is_past, all(levels[next]), level);
        }
        hn::StoreU(hn::DemoteTo(Octets(), hn::ConvertTo(Integers(), code)), Octets(), codes + at);
        const auto difference = hn::Sub(value, hn::Mul(level, scale));
        sum = hn::Add(sum, hn::Mul(difference, difference));
        at += hn::Lanes(Floats());
      }
    }
    errors[group] = sums.total();
  }
}

Loss loss_between_on_target(std::span<const float> values, const float* approximations) {
  // Sums of floats stay accurate only while they are short.
  constexpr std::size_t stretch = 1024;
  const std::size_t lanes = hn::Lanes(Floats());
  Loss loss{.count = values.size()};
  std::size_t at = 0;
  while (at + lanes <= values.size()) {
    auto errors = all(0);
    auto squares = all(0);
    for (const std::size_t end = std::min(values.size(), at + stretch); at + lanes <= end;
         at += lanes) {
      const auto value = hn::LoadU(Floats(), &values[at]);
      const auto difference = hn::Sub(value, hn::LoadU(Floats(), approximations + at));
      errors = hn::MulAdd(difference, difference, errors);
      squares = hn::MulAdd(value, value, squares);
    }
    loss += {sum_of(errors), sum_of(squares)};
  }
  for (; at < values.size(); ++at) {
    const double value = values[at];
    loss += {(value - approximations[at]) * (value - approximations[at]), value * value};
  }
  return loss;
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

void unpack_stream(const std::uint8_t* in, std::size_t first_bit, unsigned bits,
                   std::span<std::uint8_t> out) {
  TENSORKEEP_DISPATCH(unpack_stream_on_target)(in, first_bit, bits, out);
}

void unpack_words(const std::uint32_t* low, const std::uint32_t* high, unsigned shift,
                  unsigned bits, std::span<std::uint8_t> out) {
  TENSORKEEP_DISPATCH(unpack_words_on_target)(low, high, shift, bits, out);
}

void look_up(const std::uint8_t* codes, std::span<const float> table, std::span<float> out) {
  TENSORKEEP_DISPATCH(look_up_on_target)(codes, table, out);
}

void scale_groups(std::span<float> values, const Groups& groups) {
  TENSORKEEP_DISPATCH(scale_groups_on_target)(values, groups);
}

void look_up_in_groups(std::span<const std::uint8_t> codes, const Groups& groups,
                       const std::byte* tables, std::byte* out) {
  TENSORKEEP_DISPATCH(look_up_in_groups_on_target)(codes, groups, tables, out);
}

void raise_maxima(std::span<const float> values, std::size_t size, float* maxima) {
  TENSORKEEP_DISPATCH(raise_maxima_on_target)(values, size, maxima);
}

void nearest_levels(std::span<const float> values, std::size_t size, const float* scales,
                    std::span<const float> levels, std::uint8_t* codes, float* errors) {
  TENSORKEEP_DISPATCH(nearest_levels_on_target)(values, size, scales, levels, codes, errors);
}

Loss loss_between(std::span<const float> values, const float* approximations) {
  return TENSORKEEP_DISPATCH(loss_between_on_target)(values, approximations);
}

}  // namespace tensorkeep
#endif
