#include "core/kernels/simd_level.hpp"

#include <algorithm>
#include <atomic>

namespace tensorkeep {
namespace {

std::atomic<SimdLevel> cap{SimdLevel::avx512};

/// Checks every feature that Highway lets the compiler use for each target.
SimdLevel supported_level() {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("f16c") && __builtin_cpu_supports("aes") &&
                    __builtin_cpu_supports("pclmul");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512cd");
  if (avx2) return avx512 ? SimdLevel::avx512 : SimdLevel::avx2;
#endif
#ifdef __aarch64__
  return SimdLevel::neon;
#else
  return SimdLevel::baseline;
#endif
}

}  // namespace

SimdLevel simd_level() {
  static const SimdLevel supported = supported_level();
  return std::min(supported, cap.load(std::memory_order_relaxed));
}

void cap_simd_level(SimdLevel widest) { cap = widest; }

}  // namespace tensorkeep
