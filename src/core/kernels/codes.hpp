#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/kernels/loss.hpp"

// Small integer codes, and the scales that turn them into floats. No pointer need be aligned.
namespace tensorkeep {

/// Takes `out.size()` codes of up to 8 bits from a little-endian stream, from its bit `first_bit`.
void unpack_stream(const std::uint8_t* in, std::size_t first_bit, unsigned bits,
                   std::span<std::uint8_t> out);
/// Takes one code from each word of `low`, at `shift`. What does not fit is in the word of `high`.
void unpack_words(const std::uint32_t* low, const std::uint32_t* high, unsigned shift,
                  unsigned bits, std::span<std::uint8_t> out);

/// `out[i] = table[codes[i]]`. The table has an entry for every code, and at least 16.
void look_up(const std::uint8_t* codes, std::span<const float> table, std::span<float> out);

/// Groups of neighbouring values. Each array has an entry for each group, or is null.
struct Groups {
  std::size_t size;
  /// How many values of the first group come before those at hand.
  std::size_t skipped = 0;
  const float* zeros = nullptr;
  const float* scales = nullptr;
  const float* biases = nullptr;
};
/// `value = (value - zero) * scale + bias`, rounded after each step.
void scale_groups(std::span<float> values, const Groups& groups);
/// For codes below 16 and values of two bytes. Each group has its own table of 16 values.
void look_up_in_groups(std::span<const std::uint8_t> codes, const Groups& groups,
                       const std::byte* tables, std::byte* out);

/// Raises each of `maxima` to the largest magnitude in its group of `size` values.
void raise_maxima(std::span<const float> values, std::size_t size, float* maxima);

/// For each value, the index of the nearest of up to 16 ascending `levels`, times its group's
/// scale. `size` is a multiple of 16. `errors` gets each group's squared error, which is the same
/// on every CPU.
void nearest_levels(std::span<const float> values, std::size_t size, const float* scales,
                    std::span<const float> levels, std::uint8_t* codes, float* errors);

Loss loss_between(std::span<const float> values, const float* approximations);

}  // namespace tensorkeep
