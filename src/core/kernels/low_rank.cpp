#include "core/kernels/low_rank.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "core/kernels/simd_dispatch.hpp"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/low_rank.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, product_margin / 2>;
using Vector = hn::Vec<Floats>;

#if HWY_NATIVE_FMA
HWY_INLINE Vector fused(Vector left, Vector right, Vector sum) {
  return hn::MulAdd(left, right, sum);
}
#else
/// `std::fma`, which takes far longer where the CPU has none. A double holds the product exactly,
/// and a sum that is rounded to an odd double can be rounded again with no harm.
float fused_lane(float left, float right, float addend) {
  const double product = static_cast<double>(left) * right;
  const double sum = product + addend;
  const double taken = sum - product;
  const double error = (product - (sum - taken)) + (addend - taken);
  auto bits = std::bit_cast<std::uint64_t>(sum);
  if (std::abs(error) > 0) bits = ((error < 0) != (sum < 0) ? bits - 1 : bits) | 1U;
  return static_cast<float>(std::bit_cast<double>(bits));
}

HWY_INLINE Vector fused(Vector left, Vector right, Vector sum) {
  std::array<std::array<float, product_margin / 2>, 3> lanes;
  hn::StoreU(left, Floats(), lanes[0].data());
  hn::StoreU(right, Floats(), lanes[1].data());
  hn::StoreU(sum, Floats(), lanes[2].data());
  for (std::size_t at = 0; at < hn::Lanes(Floats()); ++at)
    lanes[2][at] = fused_lane(lanes[0][at], lanes[1][at], lanes[2][at]);
  return hn::LoadU(Floats(), lanes[2].data());
}
#endif

/// Adds to the first `count` lanes.
HWY_INLINE void add_scaled(Vector product, Vector scale, std::size_t count, float* sums) {
  const Vector old = hn::LoadU(Floats(), sums);
  Vector sum = hn::Add(old, hn::Mul(product, scale));
  if (count < hn::Lanes(Floats())) sum = hn::IfThenElse(hn::FirstN(Floats(), count), sum, old);
  hn::StoreU(sum, Floats(), sums);
}

/// Two vectors of each of `Rows` rows, which stay in registers for the whole rank. If it were
/// inlined, the compiler would keep constants in registers too, and AVX2 has none to spare.
template <std::size_t Rows>
HWY_NOINLINE void add_tile(const ProductBlock& block, std::size_t row, std::size_t column) {
  const std::size_t lanes = hn::Lanes(Floats());
  const std::size_t rank = block.rank;
  const float* up = block.up + row * rank;
  const float* down = block.down + column;
  std::array<Vector, 2 * Rows> products;
#pragma GCC unroll 12
  for (std::size_t at = 0; at < 2 * Rows; ++at) products[at] = hn::Zero(Floats());
  for (std::size_t step = 0; step < rank; ++step, down += block.down_stride) {
    const Vector left = hn::LoadU(Floats(), down);
    const Vector right = hn::LoadU(Floats(), down + lanes);
#pragma GCC unroll 6
    for (std::size_t at = 0; at < Rows; ++at) {
      const Vector factor = hn::Set(Floats(), up[at * rank + step]);
      products[2 * at] = fused(factor, left, products[2 * at]);
      products[2 * at + 1] = fused(factor, right, products[2 * at + 1]);
    }
  }
  const Vector scale = hn::Set(Floats(), block.scale);
  const std::size_t count = block.columns - column;
  const std::size_t stride = block.sums_stride;
  float* sums = block.sums + row * stride + column;
#pragma GCC unroll 6
  for (std::size_t at = 0; at < Rows; ++at, sums += stride) {
    add_scaled(products[2 * at], scale, count, sums);
    if (count > lanes) add_scaled(products[2 * at + 1], scale, count - lanes, sums + lanes);
  }
}

}  // namespace

void add_product_on_target(const ProductBlock& block) {
  // The rows are the inner loop, so that each panel of `down` is fetched into L1 once.
  for (std::size_t column = 0; column < block.columns; column += 2 * hn::Lanes(Floats())) {
    std::size_t row = 0;
    for (; row + 6 <= block.rows; row += 6) add_tile<6>(block, row, column);
    for (; row + 2 <= block.rows; row += 2) add_tile<2>(block, row, column);
    if (row < block.rows) add_tile<1>(block, row, column);
  }
}

}  // namespace tensorkeep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorkeep {

void add_product(const ProductBlock& block) { TENSORKEEP_DISPATCH(add_product_on_target)(block); }

}  // namespace tensorkeep
#endif
