#include "app/in_place.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "app/config_fit.hpp"
#include "app/model_folder.hpp"
#include "app/other_files.hpp"
#include "app/weight_names.hpp"
#include "core/base/fail.hpp"
#include "core/io/read_text.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/components.hpp"
#include "models/derive/history.hpp"
#include "models/derive/keep_configs.hpp"

namespace tensorkeep {
namespace {

void erase_dtypes(EditableJson& json) {
  if (!json.is_object()) return;
  json.erase("dtype");
  json.erase("torch_dtype");
  for (EditableJson& value : json) erase_dtypes(value);
}

/// The text itself if it is not JSON.
std::string settings_but_dtype(const Source& file) {
  std::string text = read_text(file);
  try {
    EditableJson json = parse_editable(text, "the config");
    erase_dtypes(json);
    return json_text(json);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    return text;
  }
}

void warn_of_old_weights(const Folder& there, const std::string& config,
                         const std::vector<std::string>& replaced, Report& report) {
  const std::string place = Location(config).parent().text();
  std::vector<std::string> names;
  for (const FolderEntry& entry : there.list(place)) {
    const std::string& name = entry.name;
    // A GGUF file has its own settings.
    const bool is_weights = (is_weights_name(name) || is_foreign_weights_name(name)) &&
                            !is_training_state(name) && !name.ends_with(".gguf");
    if (is_weights && std::ranges::count(replaced, path_in(place, name)) == 0)
      names.push_back(name);
  }
  if (names.empty()) return;
  // An index says more than one of its shards.
  std::ranges::stable_partition(names, [](const std::string& name) { return !shard_stem(name); });
  report.left_alone.push_back(
      {config, fmt::format("it now describes the new weights, and may not fit those that stay "
                           "beside it: {}. Remove those, or make them again from the new ones",
                           listed_names(names))});
}

}  // namespace

std::vector<std::string> configs_to_update(const Model& model) {
  const Input& input = history_of(model).input;
  if (input.is_variant) {
    fail(ErrorCode::invalid_argument,
         "it holds the input, and the variant would replace the main weights. Choose another "
         "folder");
  }
  if (history_of(model).merging && !modules_of(model).empty()) {
    fail(ErrorCode::invalid_argument,
         "it holds the first input, whose modules in subfolders cannot be merged in place. Choose "
         "another folder");
  }
  if (!owns_config(model)) return {};
  std::set<std::string> names;
  for (Note& note : notes_on(*model.folder).changed) names.insert(std::move(note.name));
  const auto there = folder_at(input.folder);
  for (const std::string& name : kept_files(*input.files)) {
    if (model.folder->open_if_there(name) && !has_same_bytes(*model.folder, *there, name))
      names.insert(name);
  }
  for (const Component& component : components_of(model)) {
    if (settings_text(subfolder(model.folder, component.name).get()) ==
        settings_text(subfolder(there, component.name).get()))
      continue;
    fail(ErrorCode::invalid_argument,
         "it holds the input, whose weights and config cannot be replaced at once. Choose another "
         "folder");
  }
  return {names.begin(), names.end()};
}

bool describes_other_weights(const Model& model, const std::string& name) {
  if (Location(name).leaf() != config_name) return false;
  const auto old = folder_at(history_of(model).input.folder)->open_if_there(name);
  return old && settings_but_dtype(*old) != settings_but_dtype(*model.folder->open(name));
}

void prepare_update(const Model& model, const std::vector<std::string>& names,
                    const std::vector<std::string>& replaced, Report& report) {
  const Input& input = history_of(model).input;
  const auto there = folder_at(input.folder);
  keep_configs(model);
  for (const std::string& name : kept_files(*input.files)) {
    const bool is_known = input.files->open_if_there(name) || std::ranges::count(names, name) > 0;
    if (is_known || !is_file(input.folder / name)) continue;
    report.left_alone.push_back(
        {name, "it was added after the model was opened, and stays. Check that it fits"});
  }
  for (const std::string& name : names) {
    keep_file(*input.files, name);
    if (input.files->open_if_there(name) && !has_same_bytes(*input.files, *there, name)) {
      report.changed.push_back(
          {name, "it has changed since the model was opened, and is now the model's own again"});
    }
    if (describes_other_weights(model, name)) warn_of_old_weights(*there, name, replaced, report);
  }
}

}  // namespace tensorkeep
