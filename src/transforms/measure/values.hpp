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
/// Decodes up to `values_per_block` values from the `first`.
void decode(DType dtype, std::span<const std::byte> bytes, std::size_t first,
            std::span<double> out);
/// What `decode` rounds off each value of I64 or U64, exactly. Other dtypes lose nothing.
void decode_remainders(DType dtype, std::span<const std::byte> bytes, std::size_t first,
                       std::span<double> out);

}  // namespace tensorkeep
