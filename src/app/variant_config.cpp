#include "app/variant_config.hpp"

#include "app/weight_names.hpp"
#include "models/derive/components.hpp"
#include "models/schemes/scales.hpp"
#include "models/steps/floats.hpp"

namespace tensorkeep {

bool is_variant(const Input& input) {
  const std::string file = input.location.leaf();
  const std::string stem = stem_of(file);
  // One shard may be all floats, and still need the config.
  return input.is_variant ||
         (!stem.empty() && !is_adapter_stem(stem) && file.find("-of-") == std::string::npos &&
          std::ranges::count(main_weight_names(), file) == 0);
}

void fit_config_to_variant(Model& model) {
  const Checkpoint& checkpoint = model.checkpoint;
  if (!is_variant(history_of(model).input) || checkpoint.quantization_fault) return;
  const quant::ScaleFinder scales(checkpoint);
  for (const Component& component : components_of(model)) {
    const auto is_in_it = [prefix = prefix_of(component)](const auto& entry) {
      return entry.name.starts_with(prefix);
    };
    const auto is_its_scale = [&](const NamedTensor& entry) {
      return is_in_it(entry) && scales.is_scale(entry);
    };
    if (std::ranges::any_of(checkpoint.quantized, is_in_it) ||
        std::ranges::any_of(checkpoint.tensors, is_its_scale))
      continue;
    model.folder = edited(model.folder, [place = component.name](FolderEdit& edit) {
      remove_quantization(edit, place);
    });
  }
}

}  // namespace tensorkeep
