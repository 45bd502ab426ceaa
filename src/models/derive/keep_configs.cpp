#include "models/derive/keep_configs.hpp"

#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/history.hpp"
#include "stores/locations/location.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {

void keep_configs(const Model& model) {
  const Input& input = history_of(model).input;
  // A file with a name of its own has no config.
  if (!input.files || !input.folder.is_local() || (!input.is_folder && input.stem.empty())) return;
  const auto keep = [&](const std::string& name) {
    try {
      if (is_file(input.folder / name)) keep_file(*input.files, name);
    } catch (const Error& error) {
      // Whatever needs the file will meet the same error.
      if (error.code() == ErrorCode::cancelled) throw;
    }
  };
  keep(config_name);
  keep(adapter_config_name);
  if (!input.is_folder) return;
  keep(model.components.empty() ? "generation_config.json" : pipeline_index_name);
  for (const Component& component : model.components) keep(path_in(component.name, config_name));
}

}  // namespace tensorkeep
