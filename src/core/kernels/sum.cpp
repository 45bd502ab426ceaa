#include "core/kernels/sum.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "core/kernels/cast.hpp"
#include "core/kernels/simd_dispatch.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/sum.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// `Code` is `float`, or the 16 bits of a BF16.
template <class Code, class Floats>
HWY_INLINE auto load_floats(Floats floats, const std::byte* values, std::size_t at) {
  const auto codes =
      hn::LoadU(hn::Rebind<Code, Floats>(), reinterpret_cast<const Code*>(values) + at);
  if constexpr (sizeof(Code) == sizeof(float)) {
    return codes;
  } else {
    return hn::BitCast(floats,
                       hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Floats>(), codes)));
  }
}

/// With a `Terms` other than 0, the loop over the rows is unrolled, and they stay in registers.
template <class Code, std::size_t Terms>
void sum_rows(std::span<const std::byte* const> rows, const float* HWY_RESTRICT factors,
              float least_kept, float* HWY_RESTRICT out, std::size_t count) {
  const hn::ScalableTag<float> floats;
  const std::byte* const* HWY_RESTRICT values = rows.data();
  const std::size_t terms = Terms != 0 ? Terms : rows.size();
  const auto nan = hn::Set(floats, std::bit_cast<float>(std::numeric_limits<std::int32_t>::max()));
  for (std::size_t at = 0; at < count; at += hn::Lanes(floats)) {
    const auto first = load_floats<Code>(floats, values[0], at);
    auto sum = hn::Mul(first, hn::Set(floats, factors[0]));
    auto is_kept = hn::Ge(hn::Abs(first), hn::Set(floats, least_kept));
    for (std::size_t term = 1; term < terms; ++term) {
      const auto next = load_floats<Code>(floats, values[term], at);
      sum = hn::Add(sum, hn::Mul(next, hn::Set(floats, factors[term])));
      is_kept = hn::And(is_kept, hn::Eq(next, first));
    }
    // Which NaN comes out depends on the order of the operands, which the compiler chooses.
    sum = hn::IfThenElse(hn::Eq(sum, sum), sum, nan);
    hn::StoreU(hn::IfThenElse(is_kept, first, sum), floats, out + at);
  }
}

template <class Code>
auto sum_for(std::size_t terms) {
  return terms == 2 ? sum_rows<Code, 2> : terms == 3 ? sum_rows<Code, 3> : sum_rows<Code, 0>;
}

}  // namespace

/// The rows are all F32 or all BF16, and `count` is a whole number of vectors.
void sum_on_target(std::span<const std::byte* const> rows, bool are_bf16, const float* factors,
                   float least_kept, float* out, std::size_t count) {
  const auto sum = are_bf16 ? sum_for<std::uint16_t>(rows.size()) : sum_for<float>(rows.size());
  sum(rows, factors, least_kept, out, count);
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {
namespace {

// A multiple of every vector length, and small enough that the floats stay in L1.
constexpr std::size_t sum_strip = 1024;

/// The least magnitude that is kept. Nothing reaches a NaN.
float least_kept_by(KeepShared keep) {
  if (keep == KeepShared::none) return std::numeric_limits<float>::quiet_NaN();
  return keep == KeepShared::all ? 0 : std::numeric_limits<float>::infinity();
}

const std::byte* element_at(const Summand& summand, std::size_t index) {
  return summand.values + index * (dtype_bits(summand.dtype) / 8);
}

void sum_in_f32(std::span<const Summand> summands, KeepShared keep, DType to, std::byte* out,
                std::size_t count) {
  const auto sum = TENSORKEEP_DISPATCH(sum_on_target);
  const bool all_bf16 =
      std::ranges::all_of(summands, [](const Summand& each) { return each.dtype == DType::bf16; });
  std::vector<float> factors;
  factors.reserve(summands.size());
  for (const Summand& each : summands) factors.push_back(static_cast<float>(each.factor));
  std::vector<const std::byte*> rows(summands.size());
  std::vector<float> decoded;
  alignas(64) std::array<float, sum_strip> sums;

  for (std::size_t done = 0; done < count; done += sum_strip) {
    const std::size_t size = std::min(sum_strip, count - done);
    // A short strip is copied, as its last vector may reach past the end.
    const bool is_whole = size == sum_strip;
    for (std::size_t term = 0; term < summands.size(); ++term) {
      rows[term] = element_at(summands[term], done);
      if (is_whole && (all_bf16 || summands[term].dtype == DType::f32)) continue;
      decoded.resize(summands.size() * sum_strip);
      auto* floats = reinterpret_cast<std::byte*>(&decoded[term * sum_strip]);
      cast_elements(summands[term].dtype, rows[term], DType::f32, floats, size);
      rows[term] = floats;
    }
    sum(rows, is_whole && all_bf16, factors.data(), least_kept_by(keep), sums.data(), sum_strip);
    cast_elements(DType::f32, reinterpret_cast<const std::byte*>(sums.data()), to,
                  out + done * (dtype_bits(to) / 8), size);
  }
}

void sum_in_f64(std::span<const Summand> summands, KeepShared keep, DType to, std::byte* out,
                std::size_t count) {
  const auto nan = std::bit_cast<double>(std::numeric_limits<std::int64_t>::max());
  const double least_kept = least_kept_by(keep);
  std::array<double, sum_strip> values;
  std::array<double, sum_strip> sums;
  // NaN where the summands differ.
  std::array<double, sum_strip> shared;

  for (std::size_t done = 0; done < count; done += sum_strip) {
    const std::size_t size = std::min(sum_strip, count - done);
    for (const Summand& each : summands) {
      cast_elements(each.dtype, element_at(each, done), DType::f64,
                    reinterpret_cast<std::byte*>(values.data()), size);
      const bool is_first = &each == summands.data();
      for (std::size_t at = 0; at < size; ++at) {
        sums[at] = is_first ? values[at] * each.factor : sums[at] + values[at] * each.factor;
        shared[at] = is_first || shared[at] == values[at] ? values[at] : nan;
      }
    }
    for (std::size_t at = 0; at < size; ++at) {
      if (std::isnan(sums[at])) sums[at] = nan;
      if (std::abs(shared[at]) >= least_kept) sums[at] = shared[at];
    }
    cast_elements(DType::f64, reinterpret_cast<const std::byte*>(sums.data()), to,
                  out + done * (dtype_bits(to) / 8), size);
  }
}

}  // namespace

void sum_elements(std::span<const Summand> summands, KeepShared keep, DType to, std::byte* out,
                  std::size_t count) {
  const bool has_f64 = std::ranges::count(summands, DType::f64, &Summand::dtype) > 0;
  (has_f64 ? sum_in_f64 : sum_in_f32)(summands, keep, to, out, count);
}

}  // namespace tensorkeep
#endif
