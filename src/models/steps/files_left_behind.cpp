#include "models/steps/files_left_behind.hpp"

#include <fmt/ranges.h>

#include <set>

#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/config/module_folder.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep {
namespace {

/// The export reads these, or another form of the same.
constexpr Words exported_files =
    "config.json generation_config.json tokenizer.json tokenizer_config.json tokenizer.model "
    "spiece.model sentencepiece.bpe.model tekken.json vocab.json vocab.txt merges.txt "
    "added_tokens.json special_tokens_map.json chat_template.jinja chat_template.json "
    "additional_chat_templates preprocessor_config.json processor_config.json modules.json "
    "sentence_bert_config.json config_sentence_transformers.json";
/// What is written for people, and the index of the shards or the pieces.
constexpr Words harmless_file_starts = ". README LICENSE NOTICE";
constexpr Words harmless_file_endings = "md pdf png jpg jpeg gif svg index.json pieces.json";

constexpr std::size_t listed_files = 6;

void report_unread_files(const Model& model, Words read, Draft& draft) {
  if (!history_of(model).input.is_folder || !model.folder) return;
  const Folder& folder = *model.folder;
  std::set<std::string> weights;
  for (const ModelFile& file : model.files) weights.insert(Location(file.name).leaf());
  std::vector<std::string> names;
  for (const FolderEntry& entry : folder.list()) {
    const std::string& name = entry.name;
    // An earlier export into the model's own folder is no part of the model.
    if (weights.contains(name) || read.contains(name) || name.ends_with(".gguf") ||
        harmless_file_starts.has_start_of(name) || harmless_file_endings.has_end_of(name) ||
        (is_module_folder(entry) && folder.open_if_there("modules.json")))
      continue;
    names.push_back(abbreviate(name));
  }
  if (names.empty()) return;
  const std::size_t more = names.size() - std::min(names.size(), listed_files);
  names.resize(names.size() - more);
  draft.skipped.push_back(
      {"(other files)", fmt::format("GGUF has no place for {}{}", fmt::join(names, ", "),
                                    more > 0 ? fmt::format(" and {} more", more) : "")});
}

}  // namespace

void report_files_left_behind(const Model& model, Draft& draft) {
  if (model.folder->open_if_there(adapter_config_name)) {
    draft.left_alone.push_back(
        {adapter_config_name,
         "the adapter beside the model is not applied, so the GGUF file has the base model. Merge "
         "it with --adapter"});
  }
  report_unread_files(model, exported_files, draft);
}

void report_adapter_files_left_behind(const Model& adapter, Draft& draft) {
  report_unread_files(adapter, adapter_config_name, draft);
}

}  // namespace tensorkeep
