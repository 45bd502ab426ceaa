#include <array>

#include "core/base/fail.hpp"
#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/format.hpp"
#include "formats/numbers.hpp"
#include "formats/onnx/graph_view.hpp"
#include "formats/onnx/scales.hpp"
#include "formats/onnx/tensors.hpp"
#include "transforms/views/packed_tensor.hpp"

namespace tensorkeep {
namespace {

// The numbers of fields in onnx.proto.
namespace model_field {
constexpr std::uint32_t ir_version = 1, producer = 2, producer_version = 3, domain = 4, version = 5,
                        doc = 6, graph = 7, metadata = 14, training = 20, functions = 25, last = 26;
}
namespace graph_field {
constexpr std::uint32_t nodes = 1, initializers = 5, sparse_initializers = 15;
}
namespace function_field {
constexpr std::uint32_t name = 1, nodes = 7, defaults = 11;
}
namespace training_field {
constexpr std::uint32_t initialization = 1, algorithm = 2;
}
namespace node_field {
constexpr std::uint32_t output = 2, name = 3, operation = 4, attributes = 5, domain = 7;
}
namespace attribute_field {
constexpr std::uint32_t name = 1, real = 2, integer = 3, text = 4, tensor = 5, graph = 6, reals = 7,
                        integers = 8, texts = 9, tensors = 10, graphs = 11, reference = 21,
                        sparse_tensor = 22, sparse_tensors = 23;
}

class Walker {
 public:
  explicit Walker(Collector& out) : out_(out), tensors_(out), scales_(tensors_, out) {}

  void add_graph(const std::string& prefix, const Message& graph, unsigned depth = 0) {
    check_limit(Limit::nesting, depth);
    graph.for_each(graph_field::initializers, [&](const Message& tensor) {
      tensors_.add(prefix + onnx::name_of(tensor), tensor);
    });
    graph.for_each(graph_field::sparse_initializers, [&](const Message& sparse) {
      tensors_.add_sparse(prefix + onnx::name_of_sparse(sparse), sparse);
    });
    // Inner graphs come last, so that a name which both use goes to the outer one.
    std::vector<Range> inner;
    graph.for_each(graph_field::nodes, [&](const Message& node) { add_node(prefix, node, inner); });
    for (const Range range : inner) add_graph(prefix, graph.within(range), depth + 1);
  }

  void add_function(const Message& function) {
    const std::string prefix = abbreviate(function.text(function_field::name), max_stem) + ".";
    std::vector<Range> inner;
    function.for_each(function_field::defaults, [&](const Message& attribute) {
      add_attribute(prefix + attribute.text(attribute_field::name), attribute, inner);
    });
    function.for_each(function_field::nodes,
                      [&](const Message& node) { add_node(prefix, node, inner); });
    for (const Range range : inner) add_graph(prefix, function.within(range), 1);
  }

  void finish() { scales_.finish(); }

 private:
  /// What starts many names is cut, or it would be copied without bound.
  static constexpr std::size_t max_stem = 4096;

  void add_node(const std::string& prefix, const Message& node, std::vector<Range>& graphs) {
    const std::string operation = node.text(node_field::operation);
    const std::string domain = node.text(node_field::domain);
    scales_.visit(prefix, operation, node);
    const bool is_constant = operation == "Constant" && (domain.empty() || domain == "ai.onnx");
    const std::vector<std::string> outputs = node.texts(node_field::output);
    std::string stem = node.text(node_field::name);
    if ((is_constant || stem.empty()) && !outputs.empty()) stem = outputs.front();
    stem = prefix + (stem.size() > max_stem ? abbreviate(stem, max_stem) : stem);
    node.for_each(node_field::attributes, [&](const Message& attribute) {
      // The caller of a function gives that value.
      if (!attribute.text(attribute_field::reference).empty()) return;
      const std::string key = attribute.text(attribute_field::name);
      const std::string name = is_constant ? stem : stem + "." + key;
      add_attribute(name, attribute, graphs);
      if (is_constant) add_scalar(name, key, attribute);
      // Classical models, such as linear ones and trees, keep their weights in plain lists.
      if (is_constant || domain == "ai.onnx.ml") add_list(name, key, attribute);
    });
  }

  void add_attribute(const std::string& name, const Message& attribute,
                     std::vector<Range>& graphs) {
    std::size_t position = 0;
    for (const Message::Field& field : attribute.fields()) {
      if (field.wire != Message::Wire::bytes) continue;
      const auto listed = [&] { return fmt::format("{}.{}", name, position++); };
      if (field.number == attribute_field::tensor) {
        tensors_.add(name, attribute.within(field.range));
      } else if (field.number == attribute_field::tensors) {
        tensors_.add(listed(), attribute.within(field.range));
      } else if (field.number == attribute_field::sparse_tensor) {
        tensors_.add_sparse(name, attribute.within(field.range));
      } else if (field.number == attribute_field::sparse_tensors) {
        tensors_.add_sparse(listed(), attribute.within(field.range));
      } else if (field.number == attribute_field::graph ||
                 field.number == attribute_field::graphs) {
        graphs.push_back(field.range);
      }
    }
  }

  void add_scalar(const std::string& name, std::string_view key, const Message& attribute) {
    if (key == "value_float") {
      out_.add(name, [&] {
        return shaped(float_tensor({attribute.real(attribute_field::real)}), {DType::f32, {}});
      });
    } else if (key == "value_int") {
      const std::array value{attribute.integer(attribute_field::integer)};
      out_.add(name, [&] {
        return memory_tensor({DType::i64, {}},
                             Bytes::of(std::string(as_text(std::as_bytes(std::span(value))))));
      });
    } else if (attribute.has(attribute_field::text)) {
      out_.skip(name, "text");
    }
  }

  void add_list(const std::string& name, std::string_view key, const Message& attribute) {
    if (key == "value_floats" || attribute.has(attribute_field::reals)) {
      out_.add(name, [&] { return fixed_numbers(attribute, attribute_field::reals, DType::f32); });
    } else if (key == "value_ints" || attribute.has(attribute_field::integers)) {
      out_.add(name, [&] {
        return varint_numbers(attribute, attribute_field::integers, DType::i64, out_.cache());
      });
    } else if (attribute.has(attribute_field::texts)) {
      out_.skip(name, "text");
    }
  }

  Collector& out_;
  onnx::TensorReader tensors_;
  onnx::ScaleMarker scales_;
};

void add_metadata(const Message& model, Collector& out) {
  for (const auto& [number, key] :
       {std::pair(model_field::producer, "producer_name"),
        std::pair(model_field::producer_version, "producer_version"),
        std::pair(model_field::domain, "domain"), std::pair(model_field::doc, "doc_string")}) {
    if (const std::string value = model.text(number); !value.empty()) out.add_metadata(key, value);
  }
  if (const auto version = static_cast<std::int64_t>(model.integer(model_field::version)))
    out.add_metadata("model_version", std::to_string(version));
  model.for_each(model_field::metadata,
                 [&](const Message& entry) { out.add_metadata(entry.text(1), entry.text(2)); });
}

bool probe(const Probe& file) {
  bool has_version = false;
  bool has_graph = false;
  for (const Message::Field& field : leading_fields(file.source)) {
    const bool is_number =
        field.number == model_field::ir_version || field.number == model_field::version;
    if (field.number > model_field::last ||
        field.wire != (is_number ? Message::Wire::varint : Message::Wire::bytes))
      return false;
    has_version |= field.number == model_field::ir_version;
    has_graph |= field.number == model_field::graph;
  }
  return has_version && has_graph;
}

void import_file(const SourcePtr& source, Collector& out) {
  const Message model(source);
  if (!model.range(model_field::graph))
    fail(ErrorCode::corrupt, "it has no graph, so it may be cut off. Download or export it again");
  add_metadata(model, out);
  Walker walker(out);
  model.for_each(model_field::graph, [&](const Message& graph) { walker.add_graph("", graph); });
  model.for_each(model_field::functions,
                 [&](const Message& function) { walker.add_function(function); });
  model.for_each(model_field::training, [&](const Message& training) {
    walker.add_graph("training.initialization.", training.message(training_field::initialization));
    walker.add_graph("training.algorithm.", training.message(training_field::algorithm));
  });
  walker.finish();
  out.set_roles(onnx::roles_of(model));
}

}  // namespace

extern const Format onnx_format{.name = "onnx",
                                .summary = "ONNX models",
                                .endings = ".onnx",
                                .probe = probe,
                                .import = import_file,
                                .find_code = code::find_in_onnx};

}  // namespace tensorkeep
