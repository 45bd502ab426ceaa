#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

struct CastLosses {
  /// Finite values that round to more than the dtype's largest.
  std::atomic<std::uint64_t> overflowed{0};
  /// Values that round to zero.
  std::atomic<std::uint64_t> underflowed{0};
};

/// Adds what casting `count` values would lose.
void count_losses(DType from, const std::byte* in, DType to, std::size_t count, CastLosses& losses);

/// Throws unless casts take it.
void check_castable(DType dtype);

/// As `cast`. Every read adds to `losses`.
Tensor counting_cast(const Tensor& tensor, DType dtype, std::shared_ptr<CastLosses> losses);

}  // namespace tensorkeep
