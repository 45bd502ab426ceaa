#include "app/open_adapters.hpp"

#include "app/model_folder.hpp"
#include "core/base/fail.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// An adapter in the base's own folder was reported as not applied. Its config must not go with the
/// result, or Transformers would apply it again.
void take_from_beside(const Model& adapter, Model& model) {
  if (!is_same_place(history_of(adapter).input.folder, history_of(model).input.folder)) return;
  const auto is_its_file = [&](const auto& note) {
    return std::ranges::any_of(adapter.files, [&](const ModelFile& file) {
      return Location(file.name).leaf() == note.name;
    });
  };
  std::erase_if(change_history(model).left_alone, is_its_file);
  for (Skipped& entry : model.checkpoint.skipped) {
    if (is_its_file(entry)) entry.reason = "this adapter is merged, and is not copied";
  }
  model.folder = edited(model.folder, [](FolderEdit& edit) {
    edit.remove(adapter_config_name, "it describes the adapter, which is merged");
  });
}

}  // namespace

Model with_adapters(Model model, const OpenOptions& options) {
  for (const auto& [location, scale] : options.adapters) {
    if (location.empty()) fail(ErrorCode::invalid_argument, "an adapter needs a path or a URL");
    const Model adapter =
        open_model_at(location, {.verify = std::min(options.verify, Verify::if_present)});
    model = apply_adapter(model, adapter, scale);
    take_from_beside(adapter, model);
  }
  return model;
}

}  // namespace tensorkeep
