#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "tensorkeep/transform.hpp"
#include "transforms/views/unrounded.hpp"

namespace tensorkeep {

Tensor reshape(const Tensor& tensor, Shape shape) {
  if (shape == tensor.shape()) return tensor;
  if (element_count(shape) != tensor.type().elements()) {
    fail(ErrorCode::invalid_argument, "the shape {} cannot become {}, which has another size",
         format_shape(tensor.shape()), format_shape(shape));
  }
  if (tensor.decoder())
    return view_unrounded(tensor, [shape](const Tensor& values) { return reshape(values, shape); });
  return reinterpret(tensor, {tensor.dtype(), std::move(shape)});
}

}  // namespace tensorkeep
