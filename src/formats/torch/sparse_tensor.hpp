#pragma once

#include <string>

#include "formats/torch/sparse_indices.hpp"

namespace tensorkeep::torch {

/// As `Tensor.to_dense()`: entries at one place are summed, in their order. The first read checks
/// all indices, and names `file` if one is wrong.
Tensor densified(const SparseParts& parts, std::string file);

}  // namespace tensorkeep::torch
