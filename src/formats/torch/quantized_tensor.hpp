#pragma once

#include <optional>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep::torch {

/// How the integers of one of torch's quantized tensors stand for floats.
struct Quantizer {
  /// For the whole tensor, unless it has `channels`.
  double scale = 1;
  std::int64_t zero = 0;

  /// One-dimensional: F64 scales with I64 zero points, or F32 with F32.
  struct Channels {
    Tensor scales;
    Tensor zeros;
    std::size_t axis;
  };
  std::optional<Channels> channels = {};
};

/// F32, rounded as `Tensor.dequantize()` rounds on a CPU. `codes` are I8, U8 or I32.
Tensor dequantized(Tensor codes, Quantizer quantizer);

}  // namespace tensorkeep::torch
