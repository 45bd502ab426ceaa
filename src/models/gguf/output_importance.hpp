#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep {

/// The importance of the columns of the matrix that yields the logits, which importance matrices
/// seldom cover. That matrix's input is a normalized vector times the last norm's weights, so their
/// squares stand in for the mean squared activations.
class OutputImportance {
 public:
  /// `tensors` have GGUF's names.
  explicit OutputImportance(const TensorMap& tensors);

  /// Null for any other tensor, and if the model has no such norm.
  std::shared_ptr<const std::vector<float>> of(std::string_view name, const Shape& shape) const;

 private:
  /// Whether the embeddings serve as the output matrix.
  bool is_tied_;
  std::optional<Tensor> norm_;
};

}  // namespace tensorkeep
