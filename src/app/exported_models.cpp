#include "app/exported_models.hpp"

#include "core/base/url.hpp"

#include <algorithm>

#include "app/model_folder.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/history.hpp"
#include "stores/locations/location.hpp"

namespace tensorkeep {

std::optional<std::string> exported_model_in(const Folder& folder, const Listing& listing,
                                             const std::string& variant) {
  const FolderEntry* inner = find_entry(listing, onnx_subfolder);
  const auto is_weights = [](const FolderEntry& entry) {
    return is_weights_name(entry.name) || is_foreign_weights_name(entry.name);
  };
  if (inner == nullptr || !inner->is_folder || find_entry(listing, config_name) == nullptr ||
      std::ranges::any_of(listing, is_weights) || format_of_folder(folder, listing, "") != nullptr)
    return std::nullopt;
  std::string name = variant.empty() ? "model.onnx" : "model_" + variant + ".onnx";
  if (find_entry(folder.list(onnx_subfolder), name) == nullptr) return std::nullopt;
  return name;
}

void take_config_of_export(Model& model) {
  const Input& before = history_of(model).input;
  const std::string name = before.location.leaf();
  const bool is_usual =
      model.format == "onnx" || name == "tf_model.h5" || name == "flax_model.msgpack";
  if (before.is_folder || !before.roles || !model.folder || !is_usual) return;
  Input& input = change_history(model).input;
  if (model.format == "onnx" && !model.folder->open_if_there(config_name)) {
    const std::string whole = input.folder.text();
    const std::string query(input.folder.is_local() ? "" : Url(whole).query);
    std::string text = whole.substr(0, whole.size() - query.size());
    if (text.ends_with('/')) text.pop_back();
    if (Location(text).leaf() != onnx_subfolder) return;
    input.folder = Location(text).parent().text() + query;
    input.files = model.folder = with_configs_kept(folder_at(input.folder));
  }
  input.stem = "model";
}

}  // namespace tensorkeep
