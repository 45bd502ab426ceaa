#pragma once

#include <functional>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// `decode(dtype)`, as a tensor whose `decoder` is `decode`. So a cast of it rounds only once.
Tensor unrounded(DType dtype, std::function<Tensor(DType)> decode);

/// A view of a tensor that has a decoder, with a decoder of its own.
Tensor view_unrounded(const Tensor& tensor, std::function<Tensor(const Tensor&)> view);

}  // namespace tensorkeep
