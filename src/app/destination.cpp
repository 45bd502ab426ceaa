#include "app/destination.hpp"

#include <set>

#include "app/config_fit.hpp"
#include "app/model_folder.hpp"
#include "app/other_files.hpp"
#include "core/base/fail.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/components.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep {

void refuse_existing(const Location& path) {
  if (!is_file(path)) return;
  throw Error(ErrorCode::invalid_argument,
              "it exists. Choose another output, or replace it with --force")
      .in_file(path.text());
}

void refuse_breaking(const Model& model, const Location& file, const Location& folder,
                     bool is_main) {
  const auto is_there = [&](const ModelFile& each) { return is_same_place(each.name, file); };
  if ((model.files.size() > 1 && std::ranges::any_of(model.files, is_there)) ||
      (is_main && is_file(folder / manifest_name))) {
    fail(ErrorCode::invalid_argument,
         "writing there would break the model that is in its folder. Choose another output");
  }
}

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
  for (const Component& component : components_of(model)) {
    if (settings_text(subfolder(model.folder, component.name).get()) ==
        settings_text(subfolder(input.files, component.name).get()))
      continue;
    fail(ErrorCode::invalid_argument,
         "it holds the input, whose weights and config cannot be replaced at once. Choose another "
         "folder");
  }
  return {names.begin(), names.end()};
}

void report_uncast_modules(const Model& model, Report& report) {
  if (!history_of(model).dtype) return;
  for (const std::string& path : modules_of(model))
    report.left_alone.push_back({path, "this module is not cast in place. Convert its folder too"});
}

void report_on_files(const Model& model, const std::vector<std::string>& names, Report& report) {
  report.copied.insert(report.copied.begin(), names.begin(), names.end());
  if (!owns_config(model)) return;
  FileNotes notes = notes_on(*model.folder);
  for (Note& note : notes.left_out)
    report.skipped.push_back({std::move(note.name), std::move(note.reason)});
  std::ranges::move(notes.left_alone, std::back_inserter(report.left_alone));
  for (Note& note : notes.changed) {
    if (std::ranges::count(names, note.name) > 0) report.changed.push_back(std::move(note));
  }
}

}  // namespace tensorkeep
