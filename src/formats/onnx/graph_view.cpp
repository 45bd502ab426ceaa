#include "formats/onnx/graph_view.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "core/base/limits.hpp"
#include "core/base/text.hpp"

namespace tensorkeep::onnx {
namespace {

/// A longer name is no module's, and would be copied for each of its parts and uses.
constexpr std::size_t longest_module_name = 1024;

/// The texts between quotes, as in a list that Python printed.
std::vector<std::string> quoted_in(std::string_view text, std::string_view opening = "'") {
  std::vector<std::string> found;
  for (std::size_t start = text.find(opening); start != std::string_view::npos;) {
    start += opening.size();
    const std::size_t end = text.find('\'', start);
    if (end == std::string_view::npos) break;
    found.emplace_back(text.substr(start, end - start));
    start = text.find(opening, end + 1);
  }
  return found;
}

std::string property_of(const Message& holder, std::uint32_t field, std::string_view key) {
  std::string value;
  holder.for_each(field, [&](const Message& entry) {
    if (entry.text(1) == key) value = entry.text(2);
  });
  return value;
}

/// Optimum marks the weights that the two halves of a merged decoder share.
std::string without_merge_mark(std::string name) {
  constexpr std::string_view mark = "_merged";
  const std::string_view stem = layout::without_count(name);
  if (stem.size() < name.size() && stem.ends_with(mark)) name.resize(stem.size() - mark.size());
  return name;
}

class GraphReader {
 public:
  GraphReader(const TensorMap& tensors, const std::map<std::string, std::string>& float_names)
      : tensors_(tensors), float_names_(float_names) {}

  GraphView read(const Message& model) {
    view_.is_from_torch = model.text(2) == "pytorch";
    const Message graph = model.message(7);
    const std::string signature =
        property_of(graph, 16, "pkg.torch.export.ExportedProgram.graph_signature");
    for (std::string& name : quoted_in(signature, "PARAMETER target='"))
      view_.parameters.insert(std::move(name));
    view_.state_names = view_.parameters;
    for (std::string& name : quoted_in(signature, "BUFFER target='"))
      view_.state_names.insert(std::move(name));
    add_graph(graph);
    return std::move(view_);
  }

 private:
  /// In the importer's order, so that a name that is taken gets the same number.
  void add_graph(const Message& graph) {
    check_limit(Limit::nesting, scopes_.size());
    scopes_.emplace_back();
    const std::size_t number = graphs_++;
    graph.for_each(5, [&](const Message& tensor) { add_stored(tensor.text(8)); });
    graph.for_each(15, [&](const Message& sparse) { add_stored(sparse.message(1).text(8)); });
    graph.for_each(13, [&](const Message& info) {
      const std::string sources = property_of(info, 4, "pkg.onnxscript.optimizer.folded_from");
      if (!sources.empty()) view_.folded_from[info.text(1)] = quoted_in(sources);
    });
    std::vector<Range> inner;
    graph.for_each(1, [&](const Message& node) { add_node(node, number, inner); });
    for (const Range range : inner) add_graph(graph.within(range));
    scopes_.pop_back();
  }

  std::string add_stored(const std::string& name) {
    const std::string wanted = as_utf8(name);
    const std::uint64_t count = ++uses_[wanted];
    std::string stored = count == 1 ? wanted : fmt::format("{}#{}", wanted, count);
    view_.is_from_torch |= name.starts_with("onnx::");
    if (tensors_.find(stored) == nullptr || stored.size() > longest_module_name) return stored;
    const auto floats = float_names_.find(stored);
    std::string own = floats != float_names_.end() ? floats->second : wanted;
    if (count > 1 && floats != float_names_.end()) own.erase(std::min(own.size(), own.rfind('#')));
    // Dequantizing has turned such a matrix back.
    const bool is_transposed =
        layout::has_text(wanted, "_Transposed") && !layout::has_text(own, "_Transposed");
    view_.stored.push_back({stored, without_merge_mark(std::move(own)), is_transposed});
    scopes_.back()[name] = view_.stored.back();
    return stored;
  }

  std::optional<Constant> find(const std::string& value) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(value); found != scope->end()) return found->second;
    }
    return std::nullopt;
  }

  void add_node(const Message& message, std::size_t graph, std::vector<Range>& inner) {
    GraphNode node{
        .op = message.text(4), .name = message.text(3), .inputs = message.texts(1), .graph = graph};
    const std::string domain = message.text(7);
    node.is_standard = domain.empty() || domain == "ai.onnx";
    if (const auto outputs = message.texts(2); !outputs.empty()) node.output = outputs.front();
    if (node.op == "Constant" && node.is_standard) {
      view_.node_constants.insert(add_stored(node.output));
      return;
    }
    std::vector<std::uint64_t> order;
    message.for_each(5, [&](const Message& attribute) {
      const std::string key = attribute.text(1);
      if (attribute.real(2) != 1) node.attributes.insert(key);
      if (attribute.has(3)) node.integers[key] = attribute.integer(3);
      if (key == "direction") node.texts[key] = attribute.text(4);
      if (key == "activations")
        node.texts[key] = fmt::format("{}", fmt::join(attribute.texts(9), " "));
      if (key == "value" && node.op == "ConstantOfShape")
        view_.node_constants.insert(
            add_stored((node.name.empty() ? node.output : node.name) + ".value"));
      if (key == "perm") order = attribute.integers(8);
      for (const Message::Field& field : attribute.fields()) {
        if (field.wire == Message::Wire::bytes && (field.number == 6 || field.number == 11))
          inner.push_back(field.range);
      }
    });
    for (const std::string& input : node.inputs) node.constants.push_back(find(input));
    if (pass_on(node, order)) return;
    if (node.op.starts_with("Reduce") ||
        layout::is_among(node.op, "Reshape Split Squeeze Unsqueeze Slice Expand Tile Pad")) {
      for (const auto& value : node.constants | std::views::drop(1)) {
        if (value) view_.shapes.insert(value->stored);
      }
    }
    node.scopes = quoted_in(property_of(message, 9, "pkg.torch.onnx.name_scopes"));
    node.classes = quoted_in(property_of(message, 9, "pkg.torch.onnx.class_hierarchy"));
    view_.is_from_torch |= !node.scopes.empty() || (node.name.starts_with('/') &&
                                                    layout::has_text(node.name, "/" + node.op));
    view_.nodes.push_back(std::move(node));
  }

  bool pass_on(const GraphNode& node, const std::vector<std::uint64_t>& order) {
    if (node.constant(0) == nullptr) return false;
    Constant value = *node.constant(0);
    if (node.op == "Transpose") {
      if (tensors_.at(value.stored).shape().size() != 2) return false;
      if (!std::ranges::equal(order, std::array{0U, 1U}))
        value.is_transposed = !value.is_transposed;
    } else if (node.op == "Identity") {
      // PyTorch's exporter stores equal tensors once, and names the others in this way.
      if (!is_anonymous(node.output) && layout::has_text(node.output, ".") &&
          node.output.size() <= longest_module_name) {
        value.name = without_merge_mark(as_utf8(node.output));
        if (!value.is_transposed) view_.copies.push_back(value);
      }
    } else if (!layout::is_among(node.op, "Cast QuantizeLinear DequantizeLinear")) {
      return false;
    }
    scopes_.back()[node.output] = std::move(value);
    return true;
  }

  const TensorMap& tensors_;
  const std::map<std::string, std::string>& float_names_;
  GraphView view_;
  std::vector<std::map<std::string, Constant>> scopes_;
  std::map<std::string, std::uint64_t> uses_;
  std::size_t graphs_ = 0;
};

/// "/encoder/layers.0/mlp/mlp.2/MatMul" is in "encoder.layers.0.mlp.2": an item of a container
/// that is itself called repeats the container's name.
std::optional<std::string> scope_of(const GraphNode& node) {
  if (node.scopes.size() > 1) {
    const std::string& scope = node.scopes[node.scopes.size() - 2];
    return scope.size() <= longest_module_name ? std::optional(scope) : std::nullopt;
  }
  if (!node.name.starts_with('/') || node.name.size() > longest_module_name) return std::nullopt;
  std::vector<std::string> parts = layout::parts_of(node.name, '/');
  // ONNX Runtime names a fused node for one of its parts, as in "/fc/MatMul/MatMulAddFusion".
  while (parts.size() > 1 && layout::has_text(parts.back(), "Fusion")) parts.pop_back();
  if (parts.empty()) return std::nullopt;
  parts.pop_back();
  std::string module;
  for (std::size_t at = 0; at < parts.size(); ++at) {
    const bool is_repeated =
        at + 1 < parts.size() &&
        (parts[at + 1].starts_with(parts[at] + ".") ||
         parts[at + 1].starts_with(std::string(layout::without_count(parts[at])) + "."));
    if (!is_repeated) module = layout::below(module, parts[at]);
  }
  return module;
}

}  // namespace

GraphView view_of(const Message& model, const TensorMap& tensors,
                  const std::map<std::string, std::string>& float_names) {
  return GraphReader(tensors, float_names).read(model);
}

bool is_fused(std::string_view name) {
  // ONNX Runtime's are like "ConvBnFusion_W_conv.weight", and OnnxSlim's are named for an output.
  const bool is_of_output = name.starts_with('/') || !layout::has_text(name, ".");
  return (is_of_output && (name.ends_with("_weight_fused") || name.ends_with("_bias_fused"))) ||
         layout::is_among(name.substr(0, name.find('_')),
                          "ConvAddFusion ConvBnFusion ConvMulFusion MatMulBnFusion");
}

bool is_anonymous(std::string_view name) {
  return name.empty() || name.starts_with('/') || layout::has_text(name, "::") ||
         parse_count(name).has_value() ||
         layout::is_among(layout::without_count(name), "val _val _v t permute transpose const") ||
         name.starts_with("const_fold_opt") || name.starts_with("ortshared_") ||
         name.starts_with("const_transpose_optimizer") || is_fused(name);
}

ModuleFinder::ModuleFinder(const GraphView& graph) {
  for (const GraphNode& node : graph.nodes) {
    const auto scope = scope_of(node);
    if (!scope || scope->empty()) continue;
    for (std::string_view outer = *scope; !outer.empty();) {
      outer = split_module(outer).first;
      if (!outer_.emplace(outer).second) break;
    }
    // A module whose `forward` is called directly is missing from the names of nodes.
    for (const auto& input : node.constants) {
      if (!input || is_anonymous(input->name) || !node.scopes.empty()) continue;
      const std::string_view own = split_module(input->name).first;
      if (own == *scope || own.ends_with("." + *scope))
        prefixes_[scope->substr(0, scope->find('.'))].emplace(
            own.substr(0, own.size() - scope->size()));
    }
  }
}

std::optional<std::string> ModuleFinder::module_of(const GraphNode& node) const {
  auto scope = scope_of(node);
  if (!scope) return scope;
  const auto known = prefixes_.find(scope->substr(0, scope->find('.')));
  if (known != prefixes_.end() && known->second.size() == 1)
    scope->insert(0, *known->second.begin());
  return scope;
}

bool ModuleFinder::is_innermost(const GraphNode& node) const {
  const auto scope = scope_of(node);
  return scope && !outer_.contains(*scope);
}

}  // namespace tensorkeep::onnx
