#pragma once

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// Whether two tensors have one type and the same bytes. It stops at the first difference.
bool have_same_bytes(const Tensor& left, const Tensor& right);

}  // namespace tensorkeep
