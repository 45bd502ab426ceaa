#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/follow_tensors.hpp"
#include "models/derive/history.hpp"
#include "tensorkeep/edit.hpp"

namespace tensorkeep {
namespace {

void set_by_path(EditableJson& config, const std::string& path, const EditableJson& value) {
  EditableJson* section = &config;
  std::string key = path;
  // Some keys have dots of their own, such as MLX's for single modules.
  for (std::size_t dot = key.find('.'); dot != std::string::npos && !section->contains(key);
       dot = key.find('.')) {
    const auto inner = section->find(key.substr(0, dot));
    if (inner == section->end() || !inner->is_object()) {
      fail(ErrorCode::not_found,
           "it has no object {} to hold the setting {}. Give the whole object as one setting",
           quote(key.substr(0, dot)), quote(path));
    }
    section = &*inner;
    key.erase(0, dot + 1);
  }
  (*section)[key] = value;
}

}  // namespace

Model with_config(const Model& model, std::string_view settings, const std::string& file) {
  const EditableJson changes = parse_editable(settings, "the settings");
  if (!changes.is_object()) fail(ErrorCode::invalid_argument, "the settings must be a JSON object");
  if (!model.folder || !model.folder->open_if_there(file)) {
    throw make_error(ErrorCode::not_found, "the model has no {} to change. Open its folder",
                     quote(file))
        .in_file(history_of(model).input.name);
  }
  std::vector<std::string> keys;
  for (const auto& [key, value] : changes.items()) keys.push_back(quote(key));
  const std::string reason = fmt::format("it has the given {}", fmt::join(keys, ", "));

  Model result = model;
  result.folder = edited(model.folder, [changes, file, reason](FolderEdit& edit) {
    bool is_parsed = false;
    edit.change_json(file, reason, [&](EditableJson& config) {
      is_parsed = true;
      for (const auto& [key, value] : changes.items()) set_by_path(config, key, value);
    });
    if (!is_parsed)
      fail(ErrorCode::corrupt, "it is not a JSON object, so it has no settings to change");
    withdraw_doubts_of_tensors(edit, file);
  });
  // The edit runs now, so that its errors come from this call.
  with_file(model.folder->path_of(file), [&] { result.folder->open(file); });
  return result;
}

}  // namespace tensorkeep
