#include "models/adapters/adapter_files.hpp"

#include <fmt/ranges.h>

#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/adapters/lora_settings.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/config/module_folder.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep::adapters {
namespace {

constexpr Words vocabulary_files =
    "tokenizer.json tokenizer.model spiece.model sentencepiece.bpe.model tekken.json vocab.json "
    "vocab.txt merges.txt";
constexpr Words tokenizer_settings =
    "tokenizer_config.json special_tokens_map.json added_tokens.json chat_template.jinja";
constexpr Words other_taken_files =
    "chat_template.json generation_config.json preprocessor_config.json processor_config.json "
    "video_preprocessor_config.json config_sentence_transformers.json sentence_bert_config.json";
constexpr const char* templates_folder = "additional_chat_templates";
constexpr const char* modules_name = "modules.json";
constexpr const char* taken_reason = "the adapter's file is taken";

bool is_taken(std::string_view name) {
  return vocabulary_files.contains(name) || tokenizer_settings.contains(name) ||
         other_taken_files.contains(name);
}

/// Sentence Transformers saves its pooling and its other modules beside the adapter.
void copy_modules(const Folder& from, FolderEdit& edit) {
  const auto list = from.open_if_there(modules_name);
  if (!list) return;
  std::vector<std::string> names{modules_name};
  for (const FolderEntry& module : from.list()) {
    for (const FolderEntry& entry : is_module_folder(module) ? from.list(module.name) : Listing()) {
      names.push_back(path_in(module.name, entry.name));
      if (entry.name.ends_with(".json")) continue;
      return edit.leave_alone(
          modules_name,
          fmt::format("the modules beside the adapter are not taken, as {} has weights. "
                      "If they were trained, copy them and this list by hand",
                      quote(module.name)));
    }
  }
  for (const std::string& name : names) edit.write(name, read_text(*from.open(name)), taken_reason);
}

void copy_files(const Folder& from, bool is_whole_tokenizer, FolderEdit& edit) {
  const auto copy = [&](const std::string& name) {
    const auto file = from.open_if_there(name);
    if (file) edit.write(name, read_text(*file), taken_reason);
    return file != nullptr;
  };
  for (const Words names : {vocabulary_files, tokenizer_settings}) {
    names.each([&](std::string_view name) {
      // Loaders would mix the two, and an old list of added tokens or an old template would win.
      if (!copy(std::string(name)) && is_whole_tokenizer)
        edit.remove(std::string(name), "it is of the base's tokenizer, and the adapter's is taken");
    });
  }
  other_taken_files.each([&](std::string_view name) { copy(std::string(name)); });
  if (!from.lists_everything()) return;
  copy_modules(from, edit);
  for (const FolderEntry& entry : from.list(templates_folder)) {
    if (entry.name.ends_with(".jinja")) copy(path_in(templates_folder, entry.name));
  }
}

void report_other_files(const Model& adapter, Model& merged) {
  std::vector<std::string> names;
  for (const FolderEntry& entry : adapter.folder->list()) {
    const auto is_weights = [&](const ModelFile& file) {
      return Location(file.name).leaf() == entry.name;
    };
    if (!is_taken(entry.name) && !entry.name.starts_with('.') &&
        entry.name != adapter_config_name && entry.name != templates_folder &&
        entry.name != modules_name && !is_module_folder(entry) &&
        std::ranges::none_of(adapter.files, is_weights))
      names.push_back(abbreviate(entry.name));
  }
  if (names.empty()) return;
  merged.checkpoint.skipped.push_back(
      {"(the adapter's other files)",
       "these are not copied: " + abbreviate(fmt::format("{}", fmt::join(names, ", ")), 400)});
}

}  // namespace

bool has_tokenizer(const Model& adapter) {
  return owns_folder(adapter) && vocabulary_files.any([&](std::string_view name) {
    return adapter.folder->open_if_there(name) != nullptr;
  });
}

void take_files(const Model& adapter, Model& merged) {
  if (!owns_folder(adapter)) return;
  if (history_of(adapter).input.is_folder) report_other_files(adapter, merged);
  if (!merged.components.empty() || merged.format == "gguf") {
    if (!has_tokenizer(adapter)) return;
    change_history(merged).left_alone.push_back(
        {history_of(adapter).input.name,
         "the tokenizer beside the adapter is not taken, as the base is a pipeline or GGUF"});
    return;
  }
  merged.folder = edited(merged.folder, [adapter](FolderEdit& edit) {
    copy_files(*adapter.folder, has_tokenizer(adapter), edit);
  });
}

}  // namespace tensorkeep::adapters
