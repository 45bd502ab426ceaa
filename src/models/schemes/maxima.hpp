#pragma once

#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::quant {

/// For each block of a matrix, `scale_of` its largest magnitude. `grid` has the number of blocks
/// along each dimension, which divides the matrix. It takes a first pass, in which a value that is
/// not finite is an error.
Tensor scales_from_maxima(const NamedTensor& matrix, const TensorType& grid,
                          float (*scale_of)(float largest));

}  // namespace tensorkeep::quant
