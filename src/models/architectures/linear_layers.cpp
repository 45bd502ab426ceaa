#include "models/architectures/linear_layers.hpp"

#include <map>

#include "core/base/text.hpp"
#include "models/architectures/architecture.hpp"

namespace tensorkeep {
namespace {

/// With `{}` for each part that is a number, so that it covers every layer and expert.
std::string without_numbers(std::string_view name) {
  std::string pattern;
  for (std::size_t start = 0; start <= name.size();) {
    const std::size_t end = std::min(name.find('.', start), name.size());
    const std::string_view part = name.substr(start, end - start);
    pattern.append(parse_count(part) ? "{}" : part).append(".");
    start = end + 1;
  }
  return pattern;
}

}  // namespace

LinearLayers linear_layers_of(const ModelConfig& config) {
  const auto architecture = std::make_shared<families::Architecture>(
      config,
      "the linear layers of the architecture {} are not known. Name its weights with "
      "--quantize-only; `tensorkeep families` lists those that are known");
  std::map<std::string, std::vector<const families::Module*>> modules;
  for (const families::Module& module : architecture->layout().modules()) {
    if (module.role.is_linear)
      modules[without_numbers(module.full_name() + module.weight_ending)].push_back(&module);
  }
  return [architecture, modules](std::string_view name,
                                 const Shape& shape) -> std::optional<LinearLayer> {
    const auto found = modules.find(without_numbers(architecture->short_name(name)));
    if (found == modules.end() || element_count(shape) == 0) return std::nullopt;
    // Ways to store one name differ in their orientation.
    const auto fitting = std::ranges::find(found->second, shape, &families::Module::stored_shape);
    const families::Module& module = fitting != found->second.end() ? **fitting : *found->second[0];
    if (module.shape.size() != shape.size()) return std::nullopt;
    LinearLayer layer{module.has_inputs_first, module.role.split == families::Split::experts};
    if (!module.role.fused_group.empty()) {
      layer.fused_group = fmt::format("{}.{}", split_module(split_module(name).first).first,
                                      module.role.fused_group);
    }
    return layer;
  };
}

bool has_inputs_first(std::string_view model_type, std::string_view name) {
  const std::string_view layer = split_module(split_module(name).first).second;
  return (model_type == "gpt2" || model_type == "openai-gpt") &&
         (layer.starts_with("c_") || layer == "q_attn");
}

}  // namespace tensorkeep
