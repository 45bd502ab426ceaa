#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.hpp"
#include "formats/onnx/node_placer.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::onnx {
namespace {

/// Where each of PyTorch's gates lies in ONNX's order, which is i, o, f, c or z, r, h.
std::vector<std::uint64_t> gates_of(std::string_view op) {
  if (op == "LSTM") return {0, 2, 3, 1};
  if (op == "GRU") return {1, 0, 2};
  return {0};
}

/// Null if PyTorch has a module that computes the same.
const char* why_unlike_torch(const GraphNode& node) {
  constexpr std::size_t peepholes = 7;
  if (node.op == "GRU" && !node.is_set("linear_before_reset"))
    return "PyTorch's GRU cannot compute one without linear_before_reset";
  if ((node.inputs.size() > peepholes && !node.inputs[peepholes].empty()) ||
      node.is_set("input_forget") || node.attributes.contains("clip"))
    return "PyTorch's recurrent modules have no peepholes, coupled gates or clipping";
  return nullptr;
}

void advise_of_attributes(const GraphNode& node, const std::string& module, layout::Placer& out) {
  if (const auto way = node.texts.find("direction");
      way != node.texts.end() && way->second == "reverse")
    out.advise(module, "the layer goes backwards, so reverse its input and its output");
  const auto listed = node.texts.find("activations");
  if (listed == node.texts.end()) return;
  const std::vector<std::string> names = layout::parts_of(lower_case(listed->second), ' ');
  const std::size_t period = node.op == "LSTM" ? 3 : node.op == "GRU" ? 2 : 1;
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (names[at] == (period > 1 && at % period == 0 ? "sigmoid" : "tanh")) continue;
    out.advise(module,
               fmt::format("the layer's activations are {}, which are not PyTorch's default",
                           quote(listed->second)));
  }
}

}  // namespace

void NodePlacer::recurrent(const GraphNode& node) {
  const Constant* input = floats(node, 1);
  const Constant* state = floats(node, 2);
  const Constant* bias = floats(node, 3);
  if (input == nullptr || state == nullptr) return;
  const auto refuse_all = [&](const char* reason) {
    for (const Constant* each : {input, state, bias}) {
      if (each != nullptr) refuse(*each, reason);
    }
  };
  const std::vector<std::uint64_t> gates = gates_of(node.op);
  const Shape& shape = tensor_of(*state).shape();
  const Shape& input_shape = tensor_of(*input).shape();
  if (shape.size() != 3 || shape[0] > 2 || tensor_of(*state).bytes() == 0 ||
      shape[1] != gates.size() * shape[2] || input_shape.size() != 3 ||
      input_shape[0] != shape[0] || input_shape[1] != shape[1] ||
      (bias != nullptr && tensor_of(*bias).shape() != Shape{shape[0], 2 * shape[1]}))
    return refuse_all("the shapes of this recurrent layer do not fit its operator");
  if (const char* reason = why_unlike_torch(node)) return refuse_all(reason);
  auto module = modules_.module_of(node);
  // A node that no module is known for is a module of one layer.
  if (!module && !node.name.empty()) {
    module = node.name;
    std::ranges::replace(*module, '/', '.');
  }
  if (!module) return refuse_all("the graph does not say which module this weight is of");
  std::vector<std::string>& stack = stacks_[{node.graph, *module}];
  if (is_repeat(*module, *input) || std::ranges::count(stack, input->stored) > 0) return;
  stack.push_back(input->stored);

  for (std::uint64_t way = 0; way < shape[0]; ++way) {
    const auto add = [&](std::string_view kind, const Constant& value, const Tensor& rows) {
      const std::string name =
          fmt::format("{}_l{}{}", kind, stack.size() - 1, way == 0 ? "" : "_reverse");
      put(layout::below(*module, name), value, layout::with_blocks_in_order(rows, gates));
    };
    add("weight_ih", *input, layout::row_of(tensor_of(*input), way));
    add("weight_hh", *state, layout::row_of(tensor_of(*state), way));
    if (bias == nullptr) continue;
    const Tensor both = reshape(layout::row_of(tensor_of(*bias), way), {2, shape[1]});
    add("bias_ih", *bias, layout::row_of(both, 0));
    add("bias_hh", *bias, layout::row_of(both, 1));
  }
  advise_of_attributes(node, *module, out_);
}

}  // namespace tensorkeep::onnx
