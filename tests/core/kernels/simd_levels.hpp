#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "core/kernels/simd_level.hpp"

// The kernels of each instruction set that this CPU has. The baseline is the others' reference.
namespace tensorkeep::test {

/// Caps the level while it lives.
class SimdCap {
 public:
  explicit SimdCap(SimdLevel level) { cap_simd_level(level); }
  SimdCap(const SimdCap&) = delete;
  SimdCap& operator=(const SimdCap&) = delete;
  ~SimdCap() { cap_simd_level(SimdLevel::avx512); }
};

/// From the baseline to the widest.
inline std::vector<SimdLevel> simd_levels() {
  const SimdLevel widest = simd_level();
  std::vector levels{SimdLevel::baseline};
  if (widest == SimdLevel::avx512) levels.push_back(SimdLevel::avx2);
  if (widest != SimdLevel::baseline) levels.push_back(widest);
  return levels;
}

template <class Work>
auto at_level(SimdLevel level, const Work& work) {
  const SimdCap cap(level);
  return work();
}

template <class Work>
void at_every_level(const Work& work) {
  for (const SimdLevel level : simd_levels()) {
    SCOPED_TRACE(testing::Message() << "SIMD level " << static_cast<int>(level));
    at_level(level, work);
  }
}

template <class Work>
void expect_same_at_every_level(const Work& work) {
  const auto reference = at_level(SimdLevel::baseline, work);
  for (const SimdLevel level : simd_levels()) {
    if (level == SimdLevel::baseline) continue;
    EXPECT_TRUE(at_level(level, work) == reference) << "SIMD level " << static_cast<int>(level);
  }
}

}  // namespace tensorkeep::test
