#pragma once

// Include this before Highway. Only Highway's headers are used, and not its own dispatch: loading
// its shared library calibrates a timer, which would add 5 ms to every start.

#include <type_traits>

#include "core/kernels/simd_level.hpp"

#ifdef __x86_64__
// Lower bits are later instruction sets.
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3)
#else
#define HWY_COMPILE_ONLY_STATIC
#endif

namespace tensorkeep {

/// A version is null if it was not compiled.
template <class Function>
Function widest_version(Function baseline, std::type_identity_t<Function> avx2,
                        std::type_identity_t<Function> avx512) {
  const SimdLevel level = simd_level();
  if (level == SimdLevel::avx512 && avx512 != nullptr) return avx512;
  return level >= SimdLevel::avx2 && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace tensorkeep

/// The best version of a function that Highway compiled once for each instruction set.
#define TENSORKEEP_DISPATCH(function)                                                     \
  ::tensorkeep::widest_version(&HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), \
                               HWY_CHOOSE_AVX3(function))
