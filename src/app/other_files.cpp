#include "app/other_files.hpp"

#include <set>

#include "app/config_fit.hpp"
#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/rank_checkpoints.hpp"
#include "app/weight_names.hpp"
#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/components.hpp"
#include "models/derive/history.hpp"
#include "models/schemes/settings.hpp"
#include "models/steps/merge.hpp"

namespace tensorkeep {
namespace {

// Links can make a cycle of folders.
constexpr unsigned deepest_subfolder = 4;

/// What version control, downloads, file managers and our own saves leave in a folder.
constexpr Words harmless_starts = ".git .cache .huggingface .DS_Store ._ .metadata .tensorkeep-";

bool is_other_weights(std::string_view name) {
  return is_weights_name(name) || is_foreign_weights_name(name) ||
         Words("onnx_data ot distcp pdopt pdema pdstates pdtensor").has_end_of(name);
}

bool has_name_below(const std::set<std::string>& names, const std::string& folder) {
  const auto first = names.lower_bound(folder + "/");
  return first != names.end() && first->starts_with(folder + "/");
}

/// Sorts the entries of a folder, and of the subfolders that the model needs.
class Sorter {
 public:
  explicit Sorter(const Model& model) : model_(model), folder_(*model.folder) {
    for (const ModelFile& file : model.files) weight_files_.insert(Location(file.name).leaf());
    for (const ModelFile& file : model.files) weight_paths_.insert(file.name);
    for (const Skipped& entry : model.checkpoint.skipped) reported_.insert(entry.name);
    for (const Component& component : components_of(model)) components_.insert(component.name);
  }

  OtherFiles run() {
    if (!folder_.lists_everything())
      skip("(other files)",
           "the server gives no listing of the folder, so only the usual or cached files are "
           "copied");
    const Listing listing = folder_.list();
    std::set<std::string> needed;
    if (folder_.lists_everything()) needed.insert("additional_chat_templates");
    for (std::string& name : listed_subfolders(folder_)) needed.insert(std::move(name));
    for (const Component& component : model_.components) needed.insert(component.name);
    for (const FolderEntry& entry : listing) {
      if (!entry.is_folder || !needed.contains(entry.name)) sort_entry("", entry);
    }
    for (const std::string& name : needed) sort_subfolder(name, 1);
    return std::move(files_);
  }

 private:
  void skip(std::string name, const char* reason) {
    if (!reported_.contains(name)) files_.skipped.push_back({std::move(name), reason});
  }

  void sort_subfolder(const std::string& path, unsigned depth) {
    const Listing listing = folder_.list(path);
    const auto has = [&](const std::string& name) { return find_entry(listing, name) != nullptr; };
    const std::vector<std::string> names = main_weight_names();
    const auto weights = std::ranges::find_if(names, has);
    const bool is_module = weights != names.end() && !components_.contains(path);
    if (is_module) files_.modules.push_back(path);
    for (const FolderEntry& entry : listing) {
      if (entry.is_folder && depth < deepest_subfolder && !entry.name.starts_with('.')) {
        sort_subfolder(path_in(path, entry.name), depth + 1);
      } else if (!is_module || entry.name != *weights) {
        sort_entry(path, entry);
      }
    }
    if (folder_.lists_everything() || depth >= deepest_subfolder || !lists_subfolders(listing))
      return;
    for (const std::string& name : listed_subfolders(*subfolder(model_.folder, path)))
      sort_subfolder(path_in(path, name), depth + 1);
  }

  void sort_entry(const std::string& subfolder, const FolderEntry& entry) {
    const std::string& name = entry.name;
    const std::string path = path_in(subfolder, name);
    const bool holds_weights =
        components_.contains(subfolder) ||
        (subfolder.empty() && history_of(model_).input.may_be_split_pipeline);
    const bool is_own = holds_weights && weight_files_.contains(name);
    // An index only lists shards, which are written anew or reported.
    if (is_own || (subfolder.empty() && is_part_of_ranks(model_, entry)) ||
        harmless_starts.has_start_of(name) || name == manifest_name ||
        (is_index_name(name) && is_weights_name(name)))
      return;
    // What was not read in an archive's folders has been reported as it was opened.
    if (entry.is_folder && subfolder.empty() && history_of(model_).input.is_in_archive &&
        (has_name_below(weight_paths_, folder_.path_of(name)) || has_name_below(reported_, name)))
      return;
    if (name.starts_with('.')) {
      skip(path, "it is hidden, and is not copied");
    } else if (entry.is_folder) {
      skip(path, "it is a folder that the model does not list, and is not copied");
    } else if (entry.is_special) {
      skip(path, "it is not a regular file, and is not copied");
    } else if (is_other_weights(name)) {
      skip(path, "it is another file of weights or of training state, and is not copied");
    } else if (name == adapter_config_name && has_adapter_beside(subfolder)) {
      skip(path, "it describes the adapter, which is not copied");
    } else {
      files_.names.push_back(path);
    }
  }

  bool has_adapter_beside(const std::string& subfolder) const {
    const std::string& stem = history_of(model_).input.stem;
    if (subfolder.empty() && (stem.empty() || is_adapter_stem(stem))) return false;
    return std::ranges::any_of(folder_.list(subfolder), [&](const FolderEntry& entry) {
      return is_adapter_stem(stem_of(entry.name)) && !weight_files_.contains(entry.name);
    });
  }

  const Model& model_;
  const Folder& folder_;
  std::set<std::string> weight_files_;
  std::set<std::string> weight_paths_;
  std::set<std::string> reported_;
  std::set<std::string> components_;
  OtherFiles files_;
};

OtherFiles configs_of(const Model& model) {
  OtherFiles files;
  const auto add = [&](std::string_view name) {
    if (model.folder->open_if_there(name)) files.names.emplace_back(name);
  };
  if (is_adapter_stem(history_of(model).input.stem)) {
    add(adapter_config_name);
  } else {
    add(config_name);
    quant::quantization_files.each(add);
    if (history_of(model).input.stem.empty()) add(quant::mistral_config_name);
  }
  if (!files.names.empty()) {
    files.skipped.push_back(
        {"(other files)",
         "only the config goes with one file. Convert its folder to copy the rest"});
  }
  return files;
}

bool has_whole_folder(const Model& model) {
  const History& history = history_of(model);
  // A program may have given the model its folder.
  return history.input.is_folder || history.is_quantized || history.input.files == nullptr;
}

}  // namespace

bool owns_config(const Model& model) {
  const Input& input = history_of(model).input;
  if (!model.folder) return false;
  if (has_whole_folder(model) || !input.stem.empty()) return true;
  return input.has_codes && !settings_text(input.files.get()).empty();
}

bool has_same_bytes(const Folder& own, const Folder& there, const std::string& name) {
  constexpr std::uint64_t largest_compared = 64 * mib;
  const auto old = there.open_if_there(name);
  const auto ours = own.open(name);
  return old && old->size() == ours->size() && old->size() <= largest_compared &&
         read_text(*old) == read_text(*ours);
}

OtherFiles other_files_of(const Model& model) {
  const std::string& format = history_of(model).input.format;
  const bool are_its_own =
      model.components.empty() && !format.empty() && format_named(format).owns_folder;
  if (are_its_own || !owns_config(model)) return {};
  return has_whole_folder(model) ? Sorter(model).run() : configs_of(model);
}

std::vector<std::string> modules_of(const Model& model) {
  if (!history_of(model).input.may_have_modules) return {};
  return other_files_of(model).modules;
}

Model open_module(const Model& model, const std::string& path, const OpenOptions& options) {
  const History& history = history_of(model);
  const Place own{history.input.folder,
                  history.input.is_in_archive ? history.input.files : nullptr};
  if (!history.merging) return open_component(own.inner(path), options);
  std::vector<Model> modules;
  for (const Model& input : history.merging->models) {
    if (std::ranges::count(modules_of(input), path) == 0) {
      throw make_error(ErrorCode::invalid_argument,
                       "the models cannot be merged, as the first has the module {} and this one "
                       "does not. Name the folder that holds its modules",
                       quote(path))
          .in_file(history_of(input).input.name);
    }
    modules.push_back(open_module(input, path, options));
  }
  return merge_models(modules, history.merging->options);
}

}  // namespace tensorkeep
