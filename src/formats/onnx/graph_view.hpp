#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/containers/protobuf.hpp"
#include "formats/layout/placer.hpp"

// A model's nodes, with the stored tensors that they read.
namespace tensorkeep::onnx {

/// A value of the graph that is a stored tensor, or a copy, a cast or the transpose of one.
struct Constant {
  /// As the importer named it.
  std::string stored;
  /// The tensor's name in the float model, or that of the last Identity that it has passed.
  std::string name;
  bool is_transposed = false;
};

struct GraphNode {
  std::string op;
  std::string name;
  bool is_standard = true;
  std::vector<std::string> inputs;
  std::string output;
  /// For each input.
  std::vector<std::optional<Constant>> constants;
  std::map<std::string, std::uint64_t, std::less<>> integers;
  std::map<std::string, std::string, std::less<>> texts;
  /// The names of all its attributes but those of the value 1.0.
  std::set<std::string, std::less<>> attributes;
  /// From `torch.export`: the modules that the node lies in, and then the node; and their classes.
  std::vector<std::string> scopes;
  std::vector<std::string> classes;
  /// Tells the graphs of a model apart, as their values may have the same names.
  std::size_t graph = 0;

  /// Null unless that input is one.
  const Constant* constant(std::size_t input) const {
    return input < constants.size() && constants[input] ? &*constants[input] : nullptr;
  }
  bool is_set(std::string_view attribute) const {
    const auto found = integers.find(attribute);
    return found != integers.end() && found->second != 0;
  }
};

struct GraphView {
  /// Of the main graph and those inside it, without the nodes that only pass a constant on.
  std::vector<GraphNode> nodes;
  std::vector<Constant> stored;
  /// The names that Identity nodes give to stored tensors.
  std::vector<Constant> copies;
  /// The stored names of the outputs of Constant nodes, and of the values of ConstantOfShape.
  std::set<std::string> node_constants;
  /// The stored names of what nodes take as shapes, axes and bounds.
  std::set<std::string> shapes;
  /// From `torch.export`: what each folded tensor was computed from, and every parameter.
  std::map<std::string, std::vector<std::string>> folded_from;
  std::set<std::string> parameters;
  /// Those and its buffers.
  std::set<std::string> state_names;
  bool is_from_torch = false;
};

/// `float_names` is as in `Placer`.
GraphView view_of(const Message& model, const TensorMap& tensors,
                  const std::map<std::string, std::string>& float_names);

/// Whether an optimizer made this tensor, by folding a later operation into a layer's weights.
bool is_fused(std::string_view name);
/// Whether an exporter made the name up, as in "onnx::MatMul_12" or "val_3".
bool is_anonymous(std::string_view name);

/// Finds the module of PyTorch's that a node is of.
class ModuleFinder {
 public:
  explicit ModuleFinder(const GraphView& graph);

  /// Empty for a node that does not say. The model itself is "".
  std::optional<std::string> module_of(const GraphNode& node) const;
  /// Whether no node lies in a module inside that of `node`.
  bool is_innermost(const GraphNode& node) const;

 private:
  std::set<std::string, std::less<>> outer_;
  /// What parameters' names have before the modules of nodes' names, by the first of those.
  std::map<std::string, std::set<std::string>, std::less<>> prefixes_;
};

layout::Roles roles_of(const Message& model);

}  // namespace tensorkeep::onnx
