#include <algorithm>
#include <array>

#include "core/base/text.hpp"
#include "formats/layout/layers.hpp"
#include "tensorkeep/transform.hpp"

// Attention whose kernels have a dimension for the heads.
namespace tensorkeep::layout {
namespace {

using ProjectionNames = std::array<std::string_view, 4>;

constexpr auto projection_names = std::to_array<ProjectionNames>({
    {"query", "key", "value", "attention_output"},
    {"query", "key", "value", "out"},
    {"query_dense", "key_dense", "value_dense", "output_dense"},
    {"_query_dense", "_key_dense", "_value_dense", "_output_dense"},
});
constexpr ProjectionNames linear_names{"q_proj", "k_proj", "v_proj", "out_proj"};
constexpr std::size_t output_projection = 3;

struct Projection {
  /// As `nn.Linear` has them.
  Placed weight;
  std::optional<Placed> bias;
};

/// Empty unless the module has all four, as [features, heads, size] or [heads, size, features].
std::vector<Projection> projections_of(const Layers& layers, std::string_view module,
                                       const ProjectionNames& names, const Placer& out) {
  std::vector<Projection> found;
  for (const std::string_view name : names) {
    const auto layer = layers.find(below(module, name));
    if (layer == layers.end()) return {};
    auto kernel = variable_of(layer->second, "kernel", out);
    auto bias = variable_of(layer->second, "bias", out);
    if (!kernel || kernel->tensor.shape().size() != 3 ||
        layer->second.facts.class_name.starts_with("Conv") ||
        layer->second.variables.size() != (bias ? 2 : 1))
      return {};
    const bool is_output = found.size() == output_projection;
    const Shape& shape = kernel->tensor.shape();
    // A convolution's bias, or that of stacked layers, has another shape.
    if (bias && bias->tensor.shape() != Shape(shape.begin() + (is_output ? 2 : 1), shape.end()))
      return {};
    if (is_output && shape[0] != out.tensors().at(found.front().weight.name).shape()[1]) return {};
    kernel->tensor = as_linear(kernel->tensor, is_output ? 2 : 1);
    if (bias) bias->tensor = flattened(bias->tensor);
    found.push_back({std::move(*kernel), std::move(bias)});
  }
  return found;
}

/// `nn.MultiheadAttention` has one width for its queries, its projections and its output.
bool fits_multihead(const std::vector<Projection>& all) {
  const Projection& query = all.front();
  const std::uint64_t width = query.weight.tensor.shape()[1];
  return all.back().weight.tensor.shape()[1] == width &&
         std::ranges::all_of(all, [&](const Projection& each) {
           return each.weight.tensor.shape()[0] == width &&

                  each.bias.has_value() == query.bias.has_value();
         });
}

Placed stacked(std::string name, const Placed& query, const Placed& key, const Placed& value) {
  return {std::move(name),
          joined_rows({query.tensor, key.tensor, value.tensor}),
          {query.name, key.name, value.name}};
}

void place_projections(const std::string& module, const std::vector<Projection>& all, Placer& out) {
  std::vector<Placed> entries;
  const auto add = [&](const std::string& name, const Placed& entry) {
    entries.push_back({below(module, name), entry.tensor, entry.sources});
  };
  const bool is_multihead = fits_multihead(all);
  for (std::size_t at = is_multihead ? output_projection : 0; at < all.size(); ++at) {
    add(below(linear_names[at], "weight"), all[at].weight);
    if (all[at].bias) add(below(linear_names[at], "bias"), *all[at].bias);
  }
  if (!is_multihead) {
    out.advise(module,
               "nn.MultiheadAttention cannot have these sizes, so the layer is four nn.Linear: "
               "q_proj, k_proj, v_proj and out_proj");
    out.put(std::move(entries));
    return;
  }
  const auto is_square = [](const Projection& each) {
    return each.weight.tensor.shape()[0] == each.weight.tensor.shape()[1];
  };
  if (std::ranges::all_of(all, is_square)) {
    entries.push_back(
        stacked(below(module, "in_proj_weight"), all[0].weight, all[1].weight, all[2].weight));
  } else {
    for (std::size_t at = 0; at < output_projection; ++at)
      add(std::string(linear_names[at]) + "_weight", all[at].weight);
  }
  if (all[0].bias)
    entries.push_back(
        stacked(below(module, "in_proj_bias"), *all[0].bias, *all[1].bias, *all[2].bias));
  out.put(std::move(entries));
}

}  // namespace

void place_attention(Layers& layers, Placer& out) {
  std::vector<std::string> done;
  for (const auto& each : layers) {
    const auto [module, own] = split_module(each.first);
    for (const ProjectionNames& names : projection_names) {
      if (own != names.front()) continue;
      const std::vector<Projection> all = projections_of(layers, module, names, out);
      if (all.empty()) continue;
      place_projections(std::string(module), all, out);
      for (const std::string_view name : names) done.push_back(below(module, name));
      break;
    }
  }
  for (const std::string& module : done) layers.erase(module);
}

}  // namespace tensorkeep::layout
