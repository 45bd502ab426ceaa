#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/config/model_files.hpp"
#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// One name of a weight, after a step that replaced some tensors and added others.
struct Replacement {
  std::string name;
  Shape shape;
  /// Empty for a weight that was added.
  std::optional<Shape> old_shape;
  /// Equal for names whose values are known to be the same.
  std::size_t values = 0;
  bool is_given = false;
  /// The other weight whose tensor it was given.
  std::optional<std::string> original = {};
};

/// Makes a config follow such a step, and reports what may no longer fit. `weights` are all that
/// the config describes.
void follow_tensors(FolderEdit& edit, const std::string& config,
                    const std::vector<Replacement>& weights);

/// For a step in which the caller says how the config follows the new tensors.
void withdraw_doubts_of_tensors(FolderEdit& edit, const std::string& config);

}  // namespace tensorkeep
