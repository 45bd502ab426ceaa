#pragma once

#include <cstddef>

#include "tensorkeep/dtype.hpp"

namespace tensorkeep {

inline bool is_castable(DType dtype) { return is_wide_float(dtype) || is_float8(dtype); }

/// Converts `count` elements between two castable dtypes, by way of F32, with the widest vectors
/// that the CPU has. Neither pointer need be aligned, and the two must not overlap.
void cast_elements(DType from, const std::byte* in, DType to, std::byte* out, std::size_t count);

}  // namespace tensorkeep
