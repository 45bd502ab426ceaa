#include <fmt/format.h>

#include <array>

#include "core/base/text.hpp"
#include "formats/onnx/node_placer.hpp"
#include "tensorkeep/transform.hpp"

namespace tensorkeep::onnx {
namespace {

/// The fused node has lost its modules' names, but the projection that follows it tells the family.
struct AttentionFamily {
  std::string_view output;
  std::array<std::string_view, 3> inputs;
};

constexpr auto attention_families = std::to_array<AttentionFamily>({
    {"output.dense", {"self.query", "self.key", "self.value"}},
    {"out_lin", {"q_lin", "k_lin", "v_lin"}},
});

}  // namespace

void NodePlacer::fused_attention(const GraphNode& node) {
  const Constant* weight = floats(node, 1);
  const Constant* bias = floats(node, 2);
  // The optimizer calls what it has joined "Attention_0_qkv_weight" or "qkv_weights".
  if (!layout::is_among(node.op, "Attention QAttention") || weight == nullptr ||
      weight->is_transposed || !layout::has_text(weight->name, "qkv_weight") ||
      node.attributes.contains("qkv_hidden_sizes"))
    return;
  const Shape& shape = tensor_of(*weight).shape();
  if (shape.size() != 2 || shape[1] % 3 != 0 ||
      (bias != nullptr && tensor_of(*bias).shape() != Shape{shape[1]}))
    return;
  // The output keeps its name, as in "/layer.0/attention/self/Reshape_3_output_0".
  const auto own = modules_.module_of({.name = node.output});
  if (!own) return;

  for (const AttentionFamily& family : attention_families) {
    const std::string_view inner = split_module(family.inputs[0]).first;
    if (!inner.empty() && split_module(*own).second != inner) continue;
    const std::string_view module =
        inner.empty() ? std::string_view(*own) : split_module(*own).first;
    if (!matrices_.contains(fmt::format("{} {}", node.graph, layout::below(module, family.output))))
      continue;
    const std::uint64_t size = shape[1] / 3;
    std::vector<layout::Placed> entries;
    for (std::size_t at = 0; at < family.inputs.size(); ++at) {
      const std::string name = layout::below(module, family.inputs[at]);
      const std::array rows{Slice{at * size, size}};
      entries.push_back(
          {name + ".weight", slice(transpose(tensor_of(*weight)), rows), {weight->stored}});
      if (bias != nullptr)
        entries.push_back({name + ".bias", slice(tensor_of(*bias), rows), {bias->stored}});
    }
    // All or none, as a tensor that is placed in part would lose the rest.
    out_.put(std::move(entries));
    return;
  }
}

}  // namespace tensorkeep::onnx
