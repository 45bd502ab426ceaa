#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "formats/tensorflow/tensorflow.hpp"
#include "formats/tensorflow/tensors.hpp"

namespace tensorkeep::tensorflow {
namespace {

void add_constant(const std::string& name, const Message& proto, Collector& out) {
  add_or_skip(out, name, proto.integer(1), [&] { return proto_tensor(proto, out.cache()); });
}

void import_node(const Message& node, const std::string& scope, bool has_variables,
                 Collector& out) {
  const std::string name = scope + node.text(1);
  const std::string op = node.text(2);
  if (op.empty()) {
    fail(ErrorCode::corrupt, "its node {} has no operation, so it is damaged or is no graph",
         quote(name));
  }
  if (!has_variables && (op == "Variable" || op == "VariableV2" || op == "VarHandleOp"))
    out.refuse(name, "it is a variable, and its values are not in the graph. Get its checkpoint");
  if (op == "ImmutableConst")
    out.refuse(name, "its values lie in a memory-mapped package. Use the graph before that step");

  bool has_value = false;
  node.for_each(5, [&](const Message& attribute) {
    const std::string key = attribute.text(1);
    const Message value = attribute.message(2);
    // Both an AttrValue's tensor and the tensors of its list.
    if (value.has(8)) {
      has_value = true;
      add_constant(key == "value" ? name : fmt::format("{}/{}", name, key), value.message(8), out);
    }
    std::size_t place = 0;
    value.message(1).for_each(8, [&](const Message& proto) {
      add_constant(fmt::format("{}/{}/{}", name, key, place++), proto, out);
    });
  });
  if (op == "Const" && !has_value) out.refuse(name, "the graph gives this constant no value");
}

}  // namespace

void import_graph(const Message& graph, const std::string& scope, bool has_variables,
                  Collector& out) {
  graph.for_each(1, [&](const Message& node) { import_node(node, scope, has_variables, out); });
  graph.for_each(2, [&](const Message& library) {
    library.for_each(1, [&](const Message& function) {
      const std::string inner = scope + abbreviate(function.message(1).text(1), 1000) + "/";
      function.for_each(3,
                        [&](const Message& node) { import_node(node, inner, has_variables, out); });
    });
  });
}

}  // namespace tensorkeep::tensorflow
