#include "app/destination.hpp"

#include "app/model_folder.hpp"
#include "app/other_files.hpp"
#include "core/base/fail.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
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

void warn_of_adapter_config(const Location& folder, Report& report) {
  if (!is_file(folder / adapter_config_name)) return;
  report.left_alone.push_back(
      {adapter_config_name,
       "it stays in the output's folder, so Transformers would apply its adapter when it loads the "
       "folder. Remove it, or choose another folder"});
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
