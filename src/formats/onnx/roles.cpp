#include <algorithm>

#include "core/base/text.hpp"
#include "formats/onnx/graph_view.hpp"
#include "formats/onnx/node_placer.hpp"

namespace tensorkeep::onnx {
namespace {

/// An exporter's own constants, and not what it has computed from parameters.
bool is_graph_constant(const GraphView& graph, const NamedTensor& entry) {
  const std::string name = entry.name.substr(0, entry.name.rfind('#'));
  if (const auto found = graph.folded_from.find(name); found != graph.folded_from.end()) {
    const auto is_parameter = [&](const std::string& source) {
      return std::ranges::binary_search(graph.parameters, source);
    };
    if (std::ranges::any_of(found->second, is_parameter)) return false;
    if (layout::is_small_constant(entry.tensor)) return true;
  }
  if (!layout::is_small_constant(entry.tensor)) return false;
  if (graph.node_constants.contains(entry.name)) return true;
  // The older exporter makes an initializer only of what depends on a parameter.
  if (layout::is_float(entry.tensor)) return is_anonymous(name) && !name.starts_with("onnx::");
  return is_anonymous(name) || !graph.is_from_torch;
}

GraphView sorted_view(const Message& model, const TensorMap& tensors,
                      const std::map<std::string, std::string>& float_names) {
  GraphView graph = view_of(model, tensors, float_names);
  std::ranges::sort(graph.parameters);
  return graph;
}

void place_graph(const Message& model, layout::Placer& out) {
  const GraphView graph = sorted_view(model, out.tensors(), out.float_names());
  NodePlacer placer(graph, out);
  for (const GraphNode& node : graph.nodes) placer.place(node);

  for (const auto* values : {&graph.stored, &graph.copies}) {
    for (const Constant& value : *values) {
      const Tensor& tensor = out.tensors().at(value.stored);
      // Transformers makes these anew, and no longer saves them.
      const bool is_made_anew =
          !layout::is_float(tensor) &&
          layout::is_among(split_module(value.name).second, "position_ids token_type_ids");
      if (is_made_anew || is_graph_constant(graph, {value.stored, tensor})) {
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
            const GraphView graph = sorted_view(model, tensors, {});
            std::set<std::string> names;
            for (const Constant& value : graph.stored) {
              if (is_graph_constant(graph, {value.stored, tensors.at(value.stored)}))
                names.insert(value.stored);
            }
            return names;
          }};
}

}  // namespace tensorkeep::onnx
