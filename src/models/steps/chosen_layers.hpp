#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/glob_index.hpp"
#include "models/architectures/linear_layers.hpp"
#include "models/derive/map_weights.hpp"

// Which weights `quantize` is asked for: the architecture's linear layers, or those that are named.
namespace tensorkeep {

/// The globs of `quantize_only`.
class NamedWeights {
 public:
  explicit NamedWeights(const std::vector<std::string>& globs)
      : globs_(globs), used_(globs.size()) {}

  bool has_globs() const { return !used_.empty(); }
  /// Whether a glob matches one of a weight's names. It counts as used if the weight `is_linear`.
  bool has(const std::vector<std::string>& names, bool is_linear);
  /// Throws if a glob has matched no linear layer.
  void check_used() const;

 private:
  GlobIndex globs_;
  std::vector<bool> used_;
};

/// For a model outside the table: what the name and the shape of a weight suggest. Nothing for what
/// no loader takes as a linear layer, and then `reason` says why, if the weight is worth a warning.
std::optional<LinearLayer> guess_linear_layer(std::string_view model_type, std::string_view name,
                                              const Shape& shape, std::string& reason);

/// For a known family under other names: the layers that are called as most decoders call theirs.
LinearLayers usual_linear_layers(std::string model_type);

/// What Transformers calls the model's output head, which a file leaves out if it is tied to the
/// embeddings. Empty for the usual `lm_head`.
std::string_view unusual_head_of(std::string_view model_type);

/// `LinearLayer::fused_group`, by the usual names of layers.
std::string usual_fused_group(std::string_view name);

}  // namespace tensorkeep
