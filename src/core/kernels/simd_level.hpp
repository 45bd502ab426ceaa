#pragma once

#include <cstdint>

namespace tensorkeep {

/// The instruction sets that kernels are compiled for. On Arm, `baseline` is scalar code, which
/// only the tests run.
enum class SimdLevel : std::uint8_t { baseline, neon, avx2, avx512 };

/// The widest that the CPU has, up to the cap.
SimdLevel simd_level();

/// Lets tests run the narrower kernels.
void cap_simd_level(SimdLevel widest);

}  // namespace tensorkeep
