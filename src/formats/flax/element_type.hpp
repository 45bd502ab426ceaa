#pragma once

#include <string_view>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// A dtype of JAX, which gives a whole byte to an integer of fewer bits.
class ElementType {
 public:
  /// Throws `unsupported` if safetensors has none for it.
  explicit ElementType(std::string_view name);

  DType dtype() const { return dtype_; }
  /// The values of a tensor of `dtype()` that has the bytes as they are stored.
  Tensor values_of(const Tensor& stored) const;

 private:
  DType dtype_;
  unsigned narrow_bits_ = 0;
};

}  // namespace tensorkeep
