#include <algorithm>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {
namespace {

void check_joinable(const Tensor& first, const Tensor& other, std::size_t axis) {
  Shape shape = other.shape();
  if (axis < shape.size()) shape[axis] = first.shape()[axis];
  if (other.dtype() == first.dtype() && shape == first.shape()) return;
  fail(ErrorCode::invalid_argument,
       "{} {} and {} {} cannot be concatenated along dimension {}. Their dtypes and their other "
       "dimensions must agree",
       dtype_name(first.dtype()), format_shape(first.shape()), dtype_name(other.dtype()),
       format_shape(other.shape()), axis);
}

Tensor end_to_end(const std::vector<Tensor>& tensors, std::size_t axis) {
  TensorType type = tensors.front().type();
  std::vector<Piece> pieces;
  pieces.reserve(tensors.size());
  Shape start(type.shape.size());
  for (const Tensor& tensor : tensors) {
    pieces.push_back({start, tensor});
    start[axis] = checked_add(start[axis], tensor.shape()[axis]);
  }
  type.shape[axis] = start[axis];
  return assemble(std::move(type), std::move(pieces));
}

}  // namespace

Tensor concatenate(const std::vector<Tensor>& tensors, std::size_t axis) {
  if (tensors.empty()) fail(ErrorCode::invalid_argument, "there are no tensors to concatenate");
  const Tensor& first = tensors.front();
  if (axis >= first.shape().size()) {
    fail(ErrorCode::invalid_argument, "the shape {} has no dimension {} to concatenate along",
         format_shape(first.shape()), axis);
  }
  for (const Tensor& tensor : tensors) check_joinable(first, tensor, axis);
  if (tensors.size() == 1) return first;
  const auto is_unrounded = [](const Tensor& tensor) { return tensor.decoder() != nullptr; };
  if (std::ranges::none_of(tensors, is_unrounded)) return end_to_end(tensors, axis);
  return unrounded(first.dtype(), [tensors, axis](DType dtype) {
    std::vector<Tensor> decoded = tensors;
    for (Tensor& tensor : decoded) tensor = cast(tensor, dtype);
    return end_to_end(decoded, axis);
  });
}

}  // namespace tensorkeep
