#include <fmt/format.h>

#include <array>

#include "core/base/limits.hpp"
#include "formats/code/in_formats.hpp"
#include "formats/code/known_names.hpp"
#include "formats/containers/archive.hpp"
#include "formats/containers/protobuf.hpp"

// The numbers are those of onnx.proto. Protobuf merges a message that is given twice, so every copy
// of one is visited.
namespace tensorkeep::code {
namespace {

class OnnxSearch {
 public:
  explicit OnnxSearch(Findings& out) : out_(out) {}

  void search_model(const Message& model) {
    model.for_each(25, [&](const Message& function) {
      functions_.insert({function.text(10), function.text(1), function.text(13)});
    });
    model.for_each(7, [&](const Message& graph) { search_graph(graph, 1); });
    model.for_each(20, [&](const Message& training) {
      for (const std::uint32_t part : {1, 2})
        training.for_each(part, [&](const Message& graph) { search_graph(graph, 1); });
    });
    model.for_each(25, [&](const Message& function) {
      function.for_each(7, [&](const Message& node) { search_node(node, 1); });
      function.for_each(11, [&](const Message& attribute) { search_attribute(attribute, 1); });
    });
  }

 private:
  void search_graph(const Message& graph, unsigned depth) {
    check_limit(Limit::nesting, depth);
    graph.for_each(1, [&](const Message& node) { search_node(node, depth); });
    graph.for_each(5, [&](const Message& tensor) { search_tensor(tensor); });
    graph.for_each(15, [&](const Message& sparse) { search_sparse(sparse); });
  }

  void search_attribute(const Message& attribute, unsigned depth) {
    for (const Message::Field& field : attribute.fields()) {
      if (field.wire != Message::Wire::bytes) continue;
      const std::uint32_t number = field.number;
      if (number == 5 || number == 10) search_tensor(attribute.within(field.range));
      if (number == 6 || number == 11) search_graph(attribute.within(field.range), depth + 1);
      if (number == 22 || number == 23) search_sparse(attribute.within(field.range));
    }
  }

  void search_sparse(const Message& sparse) {
    for (const std::uint32_t part : {1, 2})
      sparse.for_each(part, [&](const Message& tensor) { search_tensor(tensor); });
  }

  void search_tensor(const Message& tensor) {
    tensor.for_each(13, [&](const Message& entry) {
      const std::string key = entry.text(1), path = entry.text(2);
      // ONNX Runtime takes a location that starts with a star for an address in memory.
      if ((key != "location" && key != "basepath") ||
          !(leaves_archive(path) || path.starts_with('*')))
        return;
      out_.add({"outside_file", path, "older releases of onnx.load and ONNX Runtime, which read it",
                fmt::format("the tensor '{}'", tensor.text(8).substr(0, 200))});
    });
  }

  /// Empty if the operator is harmless.
  std::string_view loader_of(const Message& node, const std::string& domain,
                             const std::string& type) const {
    static const Words standard("ai.onnx ai.onnx.ml ai.onnx.preview ai.onnx.preview.training");
    static const Words runtime("com.microsoft com.microsoft.nchwc com.ms.internal.nhwc");
    static const Words python("PythonOp PythonOpGrad PyOp ATen TritonOp");
    static const Words compiled("EPContext Snpe");
    static const Words remote("Send Recv");
    // A kernel comes before a function of the same name.
    if (python.has(type)) return "ONNX Runtime's builds for training or with Python operators";
    if (compiled.has(type)) return "ONNX Runtime, whose execution provider runs the compiled code";
    if (domain.empty() || standard.has(domain) ? onnx_operators().has(type)
                                               : runtime.has(domain) && !remote.has(type))
      return {};
    if (!runtime.has(domain) && domain != "ai.onnx.contrib" &&
        functions_.contains({domain, type, node.text(8)}))
      return {};
    return "ONNX Runtime, after register_custom_ops_library";
  }

  void search_node(const Message& node, unsigned depth) {
    const std::string domain = node.text(7), type = node.text(4);
    if (const std::string_view loader = loader_of(node, domain, type); !loader.empty()) {
      out_.add({"onnx_operator", fmt::format("{}.{}", domain.empty() ? "ai.onnx" : domain, type),
                std::string(loader), fmt::format("the node '{}'", node.text(3).substr(0, 200))});
    }
    node.for_each(5, [&](const Message& attribute) { search_attribute(attribute, depth); });
  }

  Findings& out_;
  /// The domain, name and overload of each.
  std::set<std::array<std::string, 3>> functions_;
};

}  // namespace

void find_in_onnx(const SourcePtr& source, Findings& out) {
  out.checked("custom operators");
  out.checked("paths of external data");
  OnnxSearch(out).search_model(Message(source));
}

}  // namespace tensorkeep::code
