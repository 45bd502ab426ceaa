#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/derive/map_weights.hpp"
#include "models/gguf/file_types.hpp"
#include "models/gguf/importance.hpp"
#include "models/gguf/output_importance.hpp"

namespace tensorkeep {

/// Encodes the weights of one GGUF model with its importance matrix, if it has one, and keeps track
/// of what the matrix did not cover.
class WeightedEncoder {
 public:
  /// `matrix` and `file_type` may be null. Throws unless the matrix fits `tensors`.
  WeightedEncoder(std::shared_ptr<const ImportanceMatrix> matrix, const TensorMap& tensors,
                  const FileType* file_type);

  /// The blocks of a weight. Throws if the type needs importance, and there is none for it.
  Tensor encode(const std::string& name, const Tensor& floats, const BlockType& type,
                std::shared_ptr<LossTally> tally);
  bool has_used_matrix() const { return is_used_; }
  /// Reports what the matrix and the model do not have in common.
  void finish(Draft& draft) const;

 private:
  void check_fit(const TensorMap& tensors);

  std::shared_ptr<const ImportanceMatrix> matrix_;
  const FileType* file_type_;
  OutputImportance output_;
  bool is_used_ = false;
  std::vector<std::string> entries_without_tensor_;
  std::vector<std::string> tensors_without_entry_;
  std::vector<std::string> tensors_with_idle_experts_;
};

}  // namespace tensorkeep
