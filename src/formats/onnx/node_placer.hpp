#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx/graph_view.hpp"

namespace tensorkeep::onnx {

/// Gives the weights that nodes read the names and the orientation of PyTorch's parameters.
class NodePlacer {
 public:
  NodePlacer(const GraphView& graph, layout::Placer& out);

  void place(const GraphNode& node);
  /// Whether the name is that of a parameter or a buffer of PyTorch's.
  bool is_parameter(const Constant& value) const;
  /// Does nothing for a name that has these values already, and returns true.
  bool put(const std::string& name, const Constant& value, const Tensor& tensor);
  /// The stored tensors whose names say more than is true of them.
  const std::set<std::string>& doubtful() const { return doubtful_; }

 private:
  /// Null unless that input is a stored tensor of floats.
  const Constant* floats(const GraphNode& node, std::size_t input) const;
  const Tensor& tensor_of(const Constant& value) const { return out_.tensors().at(value.stored); }
  void refuse(const Constant& value, const char* reason);
  /// Whether the node is a further call of a module that has been given this weight.
  bool is_repeat(const std::string& module, const Constant& weight);
  /// Leaves `value` out if `other`, which has that name, has the same values.
  bool is_copy(const Constant& value, const Tensor& values, const std::string& name,
               const Tensor& other);

  /// `torch.export` stores equal parameters once, under the first one's name.
  void name_shared(const GraphNode& node);
  void matrix(const GraphNode& node, std::size_t input, bool is_by_rows, const Constant* bias);
  void named_matrix(const GraphNode& node, const Constant& weight, bool is_by_rows);
  std::optional<std::string> linear_name(const GraphNode& node, const Constant& weight,
                                         const Constant* bias) const;
  const Constant* bias_after(const GraphNode& node) const;
  void advise_if_folded(const GraphNode& node, const Constant& weight, const Constant* bias);
  /// Warns, and returns true, if an optimizer has folded a later operation into either tensor.
  bool advise_if_fused(const std::string& module, const Constant& weight, const Constant* bias);
  void convolution(const GraphNode& node, std::size_t input, std::size_t bias_input);
  void parameters(const GraphNode& node, std::size_t first, std::string_view names);
  void foreign(const GraphNode& node, const Constant& weight, const Tensor& values,
               const Constant* bias);
  void recurrent(const GraphNode& node);
  /// Splits the projections that ONNX Runtime's optimizer has joined, if their names are known.
  void fused_attention(const GraphNode& node);

  const GraphView& graph_;
  layout::Placer& out_;
  ModuleFinder modules_;
  /// By graph and value.
  std::multimap<std::pair<std::size_t, std::string>, const GraphNode*> readers_;
  /// The anonymous matrices that each module's own nodes read.
  std::map<std::string, std::set<std::string>> matrices_;
  std::map<std::string, std::size_t> readings_;
  std::set<std::string> tables_;
  std::set<std::string> group_norms_;
  /// The modules that are an nn.MultiheadAttention, by their biases.
  std::set<std::string> attentions_;
  std::set<std::string> doubtful_;
  /// Whether a stored tensor has the values of the entry that took a name before it.
  std::map<std::pair<std::string, std::string>, bool> are_equal_;
  /// The modules that each stored tensor has been given to.
  std::map<std::string, std::set<std::string>> owners_;
  /// The input weights of each recurrent module's layers, by graph and module.
  std::map<std::pair<std::size_t, std::string>, std::vector<std::string>> stacks_;
};

}  // namespace tensorkeep::onnx
