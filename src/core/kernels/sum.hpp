#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkeep/dtype.hpp"

namespace tensorkeep {

/// Elements of a castable dtype, which need not be aligned.
struct Summand {
  DType dtype;
  const std::byte* values;
  double factor;
};

/// Where every summand has the same value, which values are passed on in the place of their sum.
enum class KeepShared : std::uint8_t { none, infinities, all };

/// Writes `count` sums as `to`, which is castable. They are computed from left to right, in F64 if
/// a summand is and otherwise in F32, and every instruction set gives the same bytes.
void sum_elements(std::span<const Summand> summands, KeepShared keep, DType to, std::byte* out,
                  std::size_t count);

}  // namespace tensorkeep
