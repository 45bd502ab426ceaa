#pragma once

// Include this before Highway. Only Highway's headers are used, and not its own dispatch: loading
// its shared library calibrates a timer, which would add 5 ms to every start.

#include <type_traits>

#include "core/kernels/simd_level.hpp"

// Among Highway's targets, lower bits are later instruction sets.
#ifdef __x86_64__
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSE4 | HWY_SSSE3)
#define TENSORKEEP_VERSIONS(function) \
  &HWY_STATIC_DISPATCH(function), nullptr, HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function)
#elif defined(__aarch64__)
// Every such CPU has NEON, so Highway would compile nothing less. This keeps the plainest of its
// NEON targets, and adds the one with a single lane, which is the tests' reference.
#define HWY_DISABLED_TARGETS ((HWY_NEON - 1) | (HWY_BASELINE_NEON >> 1))
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_BROKEN_EMU128 1
// Without this, Highway 1.0 compiles for NEON with AES, which implicit constructors cannot inline.
#define TOOLCHAIN_MISS_SYS_AUXV_H
#define TENSORKEEP_VERSIONS(function) \
  &N_SCALAR::function, &HWY_STATIC_DISPATCH(function), nullptr, nullptr
#else
#define HWY_COMPILE_ONLY_STATIC
#define TENSORKEEP_VERSIONS(function) &HWY_STATIC_DISPATCH(function), nullptr, nullptr, nullptr
#endif

namespace tensorkeep {

/// A version is null if it was not compiled.
template <class Function>
Function widest_version(Function baseline, std::type_identity_t<Function> neon,
                        std::type_identity_t<Function> avx2,
                        std::type_identity_t<Function> avx512) {
  const SimdLevel level = simd_level();
  if (level == SimdLevel::avx512 && avx512 != nullptr) return avx512;
  if (level >= SimdLevel::avx2 && avx2 != nullptr) return avx2;
  return level == SimdLevel::neon && neon != nullptr ? neon : baseline;
}

}  // namespace tensorkeep

/// The best version of a function that Highway compiled once for each instruction set.
#define TENSORKEEP_DISPATCH(function) ::tensorkeep::widest_version(TENSORKEEP_VERSIONS(function))
