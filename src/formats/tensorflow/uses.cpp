#include <algorithm>

#include "core/base/text.hpp"
#include "formats/layout/placer.hpp"
#include "formats/tensorflow/roles.hpp"

namespace tensorkeep::tensorflow {
namespace {

using layout::is_among;

/// A value: the function that it is in, which is empty for the graph, and its node or argument.
using Value = std::pair<std::string, std::string>;

/// Cut as the importer cuts it, as it is copied for each node.
std::string function_name(std::string_view name) { return abbreviate(name, 1000); }

Message attribute_of(const Message& node, std::string_view key) {
  Message value = node.within({});
  node.for_each(5, [&](const Message& entry) {
    if (entry.text(1) == key) value = entry.message(2);
  });
  return value;
}

std::optional<Use> use_of(const Message& node, std::string_view op, std::size_t input) {
  if (input == 0 && is_among(op, "Gather GatherV2 ResourceGather")) return Use::rows;
  if (is_among(op, "BiasAdd Add AddV2")) return Use::addend;
  if (input != 1) return std::nullopt;
  if (is_among(op, "MatMul BatchMatMul BatchMatMulV2")) {
    const Message flag = attribute_of(node, op == "MatMul" ? "transpose_b" : "adj_y");
    return flag.integer(5) != 0 ? Use::rows : Use::matrix;
  }
  if (is_among(op, "Conv2D Conv3D")) return Use::filter;
  if (is_among(op, "Conv2DBackpropInput Conv3DBackpropInputV2")) return Use::transposed_filter;
  if (op == "DepthwiseConv2dNative") return Use::depthwise_filter;
  return std::nullopt;
}

class UseFinder {
 public:
  explicit UseFinder(const Message& graph) {
    graph.for_each(2, [&](const Message& library) {
      library.for_each(1, [&](const Message& function) {
        const Message signature = function.message(1);
        const std::string name = function_name(signature.text(1));
        signature.for_each(2,
                           [&](const Message& each) { arguments_[name].push_back(each.text(1)); });
      });
    });
    graph.for_each(1, [&](const Message& node) { add_node("", node); });
    graph.for_each(2, [&](const Message& library) {
      library.for_each(1, [&](const Message& function) {
        const std::string name = function_name(function.message(1).text(1));
        function.for_each(3, [&](const Message& node) { add_node(name, node); });
      });
    });
  }

  /// Passes each use back to the values that it is a copy of. A set can grow only a few times, so
  /// this takes linear time, even with cycles.
  std::map<std::string, std::set<Use>> finish() {
    std::vector<Value> pending;
    pending.reserve(uses_.size());
    for (const auto& each : uses_) pending.push_back(each.first);
    while (!pending.empty()) {
      const Value value = std::move(pending.back());
      pending.pop_back();
      for (auto [found, end] = originals_.equal_range(value); found != end; ++found) {
        std::set<Use>& known = uses_[found->second];
        const std::size_t before = known.size();
        known.insert(uses_[value].begin(), uses_[value].end());
        if (known.size() > before) pending.push_back(found->second);
      }
    }
    std::map<std::string, std::set<Use>> named;
    for (const auto& [name, value] : stored_)
      named[name].insert(uses_[value].begin(), uses_[value].end());
    return named;
  }

 private:
  void add_node(const std::string& function, const Message& node) {
    const std::string name = node.text(1);
    const std::string op = node.text(2);
    // The backward pass multiplies by each matrix the other way round.
    if (layout::has_text(name, "gradient")) return;
    if (is_among(op, "Const Variable VariableV2 VarHandleOp")) {
      const std::string shared = attribute_of(node, "shared_name").text(2);
      stored_.emplace_back(function.empty() ? name : function + "/" + name, Value(function, name));
      if (!shared.empty()) stored_.emplace_back(shared, Value(function, name));
    }
    const std::string called =
        op.ends_with("PartitionedCall") ? attribute_of(node, "f").message(10).text(1) : op;
    const auto arguments = arguments_.find(function_name(called));
    const std::vector<std::string> inputs = node.texts(3);
    for (std::size_t at = 0; at < inputs.size(); ++at) {
      const Value input(function, inputs[at].substr(0, inputs[at].find(':')));
      if (arguments != arguments_.end() && at < arguments->second.size()) {
        originals_.emplace(Value(arguments->first, arguments->second[at]), input);
      } else if (at == 0 && (is_among(op, "Identity ReadVariableOp Cast ExpandDims Enter Switch") ||
                             op.starts_with("FakeQuantWith"))) {
        originals_.emplace(Value(function, name), input);
      } else if (const auto use = use_of(node, op, at)) {
        uses_[input].insert(*use);
      }
    }
  }

  std::map<std::string, std::vector<std::string>> arguments_;
  std::multimap<Value, Value> originals_;
  std::map<Value, std::set<Use>> uses_;
  std::vector<std::pair<std::string, Value>> stored_;
};

}  // namespace

std::map<std::string, std::set<Use>> uses_in(const Message& graph) {
  return UseFinder(graph).finish();
}

}  // namespace tensorkeep::tensorflow
