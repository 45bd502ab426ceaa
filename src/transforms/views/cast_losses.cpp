#include "transforms/views/cast_losses.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/kernels/cast.hpp"

namespace tensorkeep {
namespace {

/// Magnitudes from `overflow` up round past the largest value, and those up to `underflow` to zero.
struct Bounds {
  float overflow;
  float underflow;
};

Bounds bounds_of(DType dtype) {
  constexpr float never = std::numeric_limits<float>::infinity();
  switch (dtype) {
    case DType::bf16:
      return {0x1.FFp127F, 0x1p-134F};
    case DType::f16:
      return {65520, 0x1p-25F};
    case DType::f8_e5m2:
      return {61440, 0x1p-17F};
    case DType::f8_e5m2fnuz:
      return {61440, 0x1p-18F};
    case DType::f8_e4m3:
      return {std::nextafter(464.0F, never), 0x1p-10F};  // the tie rounds down
    case DType::f8_e4m3fnuz:
      return {248, 0x1p-11F};
    case DType::f8_e8m0:
      return {0x1.8p127F, 0};
    default:
      return {never, 0};
  }
}

/// Casts go by way of F32, which can itself lose a double.
void count_doubles(const std::byte* in, std::span<const float> narrowed, CastLosses& losses) {
  std::uint64_t overflowed = 0;
  std::uint64_t underflowed = 0;
  for (std::size_t index = 0; index < narrowed.size(); ++index) {
    double value = 0;
    std::memcpy(&value, in + index * sizeof value, sizeof value);
    overflowed += std::isinf(narrowed[index]) && std::isfinite(value) ? 1 : 0;
    underflowed += narrowed[index] == 0 && value != 0 ? 1 : 0;
  }
  losses.overflowed += overflowed;
  losses.underflowed += underflowed;
}

}  // namespace

void count_losses(DType from, const std::byte* in, DType to, std::size_t count,
                  CastLosses& losses) {
  if (to == DType::f64 || (to == DType::f32 && from != DType::f64)) return;
  const auto [overflow, underflow] = bounds_of(to);
  std::array<float, 4096> floats;
  std::uint64_t overflowed = 0;
  std::uint64_t underflowed = 0;
  for (std::size_t first = 0; first < count; first += floats.size()) {
    const auto block = std::span(floats).first(std::min(floats.size(), count - first));
    const std::byte* start = in + first * dtype_bits(from) / 8;
    cast_elements(from, start, DType::f32, reinterpret_cast<std::byte*>(block.data()),
                  block.size());
    if (from == DType::f64) count_doubles(start, block, losses);
    // With no branch, so that it vectorises.
    unsigned large = 0;
    unsigned small = 0;
    for (const float value : block) {
      const float size = std::abs(value);
      large += static_cast<unsigned>(size >= overflow) &
               static_cast<unsigned>(size <= std::numeric_limits<float>::max());
      small += static_cast<unsigned>(size <= underflow) & static_cast<unsigned>(size > 0);
    }
    overflowed += large;
    underflowed += small;
  }
  losses.overflowed += overflowed;
  losses.underflowed += underflowed;
}

}  // namespace tensorkeep
