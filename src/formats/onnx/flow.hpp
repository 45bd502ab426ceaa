#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/collector.hpp"
#include "formats/onnx/tensors.hpp"

namespace tensorkeep::onnx {

/// Follows stored tensors through the nodes that only copy or move their values.
class Flow {
 public:
  /// What a value of the graph is taken from.
  struct Origin {
    NamedTensor stored;
    /// Its values were selected or reordered on the way, as by Gather or Transpose.
    bool is_moved = false;
    /// Other values were joined to them.
    bool is_mixed = false;
  };

  Flow(const TensorReader& tensors, Collector& out) : tensors_(tensors), out_(out) {}

  /// The names start with the prefix of the node's graph.
  void visit(std::string_view operation, const std::vector<std::string>& inputs,
             const std::vector<std::string>& outputs);

  std::optional<Origin> origin(const std::string& value) const;
  /// The stored tensor that a value is, or is a copy of.
  std::optional<NamedTensor> stored(const std::string& value) const;

 private:
  /// Branches of a graph may use one name for different values, and the latest one counts.
  struct Computed {
    /// Null if it comes from no stored tensor. The outputs of a node share it.
    std::shared_ptr<const Origin> origin;
    /// The stored tensor that had the name until then, if any.
    std::string hidden;
  };

  std::optional<Origin> origin_through(std::string_view operation,
                                       const std::vector<std::string>& inputs) const;

  const TensorReader& tensors_;
  Collector& out_;
  std::map<std::string, Computed> computed_;
};

/// Whether an operator gives its first input as it is, or in another dtype.
inline bool is_copy(std::string_view operation) {
  return operation == "Identity" || operation == "Cast";
}

}  // namespace tensorkeep::onnx
