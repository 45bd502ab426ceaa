#pragma once

#include <cstddef>
#include <span>

#include "tensorkeep/dtype.hpp"

// The bytes of any dtype as real numbers.
namespace tensorkeep {

inline bool is_f6(DType dtype) { return dtype_bits(dtype) == 6; }
/// The number of values in `bytes`, a complex number being two.
std::size_t value_count(DType dtype, std::span<const std::byte> bytes);

inline constexpr std::size_t values_per_block = 2048;
/// Decodes up to `values_per_block` values from the `first`. `Real` is `double`, or `long double`
/// to hold 64-bit integers exactly.
template <class Real>
void decode(DType dtype, std::span<const std::byte> bytes, std::size_t first, std::span<Real> out);

}  // namespace tensorkeep
