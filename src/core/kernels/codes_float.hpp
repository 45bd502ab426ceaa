#pragma once

#include <cstddef>
#include <span>

#include "core/kernels/loss.hpp"
#include "tensorkeep/dtype.hpp"

// Rounding to the codes of FP8 and FP4. No pointer need be aligned.
namespace tensorkeep {

/// The largest magnitude among floats of any castable dtype. It is not finite if one of them is
/// not.
float largest_magnitude(DType dtype, std::span<const std::byte> values);

/// Writes the E4M3 value that is nearest to each value over `scale`, and saturates.
Loss round_to_e4m3(std::span<const float> values, float scale, std::byte* codes);

inline constexpr std::size_t nvfp4_block = 16;

/// For whole blocks. Each gets the E4M3 scale, of those near its largest value's, that leaves the
/// least error: `value = code * scale / global_scale`. Two codes share a byte, the first in its low
/// nibble. If `codes` is null, only the scales are written, and the loss is not measured.
Loss round_to_nvfp4(std::span<const float> values, float global_scale, std::byte* scales,
                    std::byte* codes);

}  // namespace tensorkeep
