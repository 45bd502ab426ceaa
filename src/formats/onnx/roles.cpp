#include <algorithm>

#include "core/base/text.hpp"
#include "formats/onnx/graph_view.hpp"
#include "formats/onnx/node_placer.hpp"

namespace tensorkeep::onnx {
namespace {

bool is_from_parameter(const GraphView& graph, const std::vector<std::string>& sources) {
  return std::ranges::any_of(
      sources, [&](const std::string& source) { return graph.parameters.contains(source); });
}

/// An exporter's own constants, and not what it has computed from parameters.
bool is_graph_constant(const GraphView& graph, const NamedTensor& entry) {
  const std::string name = entry.name.substr(0, entry.name.rfind('#'));
  if (const auto found = graph.folded_from.find(name); found != graph.folded_from.end()) {
    if (is_from_parameter(graph, found->second)) return false;
    if (layout::is_small_constant(entry.tensor)) return true;
  }
  const bool is_in_node = graph.node_constants.contains(entry.name);
  if (is_in_node && name.ends_with(".value") && entry.tensor.type().elements() == 1) return true;
  if (!layout::is_small_constant(entry.tensor)) return false;
  if (is_in_node) return true;
  // The older exporter makes an initializer only of what depends on a parameter.
  if (layout::is_float(entry.tensor)) return is_anonymous(name) && !name.starts_with("onnx::");
  return is_anonymous(name) || !graph.is_from_torch ||
         (graph.shapes.contains(entry.name) && !layout::has_text(name, ".")) ||
         (!graph.state_names.empty() && !graph.state_names.contains(name));
}

/// Where PyTorch has stored its parameters as initializers, what else it has computed is constant,
/// whatever its size, such as a recurrent layer's first state.
bool is_computed_constant(const GraphView& graph, const Constant& value, bool has_parameters) {
  if (const auto found = graph.folded_from.find(value.name); found != graph.folded_from.end())
    return !graph.parameters.empty() && !is_from_parameter(graph, found->second);
  return has_parameters && graph.node_constants.contains(value.stored) && is_anonymous(value.name);
}

void place_graph(const Message& model, layout::Placer& out) {
  const GraphView graph = view_of(model, out.tensors(), out.float_names());
  NodePlacer placer(graph, out);
  for (const GraphNode& node : graph.nodes) placer.place(node);

  const bool has_parameters =
      graph.is_from_torch && std::ranges::any_of(graph.stored, [&](const Constant& value) {
        return !graph.node_constants.contains(value.stored) &&
               layout::is_float(out.tensors().at(value.stored));
      });
  for (const auto* values : {&graph.stored, &graph.copies}) {
    for (const Constant& value : *values) {
      const Tensor& tensor = out.tensors().at(value.stored);
      // Transformers makes these anew, and no longer saves them.
      const bool is_made_anew =
          !layout::is_float(tensor) &&
          layout::is_among(split_module(value.name).second, "position_ids token_type_ids");
      const bool is_computed = !placer.doubtful().contains(value.stored) &&
                               is_computed_constant(graph, value, has_parameters);
      if (is_made_anew || is_computed || is_graph_constant(graph, {value.stored, tensor})) {
        out.drop(value.stored, layout::constant_reason);
      } else if (placer.is_parameter(value) && !placer.doubtful().contains(value.stored)) {
        placer.put(value.name, value, tensor);
      }
    }
  }
  for (const std::string& name : graph.parameters) {
    if (out.entry(name) != nullptr) continue;
    out.advise(name,
               "the exported model had this parameter, and the file does not. The exporter leaves "
               "out what is unused, folded into another weight, or a bias of zeros");
  }
}

}  // namespace

layout::Roles roles_of(const Message& model) {
  return {[model](layout::Placer& out) { place_graph(model, out); },
          [model](const TensorMap& tensors) {
            const GraphView graph = view_of(model, tensors, {});
            std::set<std::string> names;
            for (const Constant& value : graph.stored) {
              if (is_graph_constant(graph, {value.stored, tensors.at(value.stored)}))
                names.insert(value.stored);
            }
            return names;
          }};
}

}  // namespace tensorkeep::onnx
