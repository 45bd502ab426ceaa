#include "formats/flax/roles.hpp"

#include <algorithm>

#include "formats/layout/layers.hpp"

namespace tensorkeep {
namespace {

bool is_flax_training_state(const std::vector<std::string>& path, const Tensor& tensor) {
  const auto is_state = [](const std::string& key) {
    return layout::is_among(key, "opt_state optimizer_state param_states rngs");
  };
  return std::ranges::any_of(path, is_state) ||
         (path.back() == "step" && tensor.shape().empty() && !layout::is_float(tensor));
}

}  // namespace

void place_flax_tree(layout::Placer& out) {
  layout::Layers layers;
  for (const auto& [stored, tensor] : out.tensors()) {
    std::vector<std::string> path = layout::parts_of(stored, '.');
    // NNX keeps each array in a variable.
    if (path.size() > 1 && layout::is_among(path.back(), "value raw_value")) path.pop_back();
    if (path.empty()) continue;
    if (is_flax_training_state(path, tensor)) {
      out.drop(stored, layout::training_reason);
      continue;
    }
    std::string name = std::move(path.back());
    path.pop_back();
    std::string module;
    for (const std::string& key : path) {
      if (key != "params" && key != "batch_stats") module = layout::below(module, key);
    }
    // Transformers' own norms have PyTorch's name already.
    if (name == "weight" && tensor.shape().size() == 1) name = "scale";
    if (name == "mean") name = "moving_mean";
    if (name == "var") name = "moving_variance";
    layout::add_variable(layers, module, name, stored);
  }
  layout::place_layers(std::move(layers), layout::Framework::flax, out);
}

}  // namespace tensorkeep
