#include "app/weight_names.hpp"

#include <fmt/format.h>

#include <set>

#include "core/base/fail.hpp"
#include "core/io/read_text.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"

namespace tensorkeep {
namespace {

constexpr const char* diffusers_stem = "diffusion_pytorch_model";
constexpr const char* peft_stem = "adapter_model";
constexpr const char* lora_stem = "pytorch_lora_weights";
constexpr const char* modules_name = "modules.json";
constexpr const char* router_name = "router_config.json";

/// Null if there is no such file.
EditableJson list_in(const Folder& folder, std::string_view name) {
  const auto file = folder.open_if_there(name);
  if (!file) return nullptr;
  return with_file(file->name(), [&] { return parse_editable(read_text(*file), "the file"); });
}

}  // namespace

std::vector<std::string> main_weight_names(std::string_view variant) {
  const std::string mark = variant.empty() ? "" : fmt::format(".{}", variant);
  std::vector<std::string> names;
  const auto add = [&](std::string_view stem, std::string_view extension, bool is_index_first) {
    std::string file = fmt::format("{}{}.{}", stem, mark, extension);
    std::string index = fmt::format("{}.{}.index{}.json", stem, extension, mark);
    if (is_index_first) std::swap(file, index);
    names.insert(names.end(), {file, index});
  };
  add(usual_stem, "safetensors", false);
  add("pytorch_model", "bin", false);
  add(diffusers_stem, "safetensors", true);
  add(diffusers_stem, "bin", true);
  return names;
}

std::string stem_of(std::string_view file_name) {
  const std::string_view start = file_name.substr(0, file_name.find_first_of(".-"));
  for (const char* stem : {diffusers_stem, peft_stem, lora_stem}) {
    if (file_name.starts_with(stem)) return stem;
  }
  const bool is_usual =
      start == "pytorch_model" ||
      (start == usual_stem && file_name.find(".safetensors") != std::string::npos);
  return is_usual ? usual_stem : "";
}

bool is_adapter_stem(std::string_view stem) { return stem == peft_stem || stem == lora_stem; }

std::string stem_for_configs(const Folder* folder, std::string_view subfolder) {
  if (folder == nullptr) return usual_stem;
  const auto config = folder->open_if_there(path_in(subfolder, config_name));
  if (!config)
    return folder->open_if_there(path_in(subfolder, adapter_config_name)) ? peft_stem : usual_stem;
  try {
    const ModelConfig json(read_text(*config), config->name());
    return JsonDocument::find(json.root(), "_diffusers_version") ? diffusers_stem : usual_stem;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt) throw;
    return usual_stem;
  }
}

std::vector<std::string> listed_subfolders(const Folder& folder) {
  std::set<std::string> names;
  if (const EditableJson index = list_in(folder, pipeline_index_name); index.is_object()) {
    for (const auto& [name, kind] : index.items()) {
      if (kind.is_array() && kind.size() == 2 && kind[1].is_string()) names.insert(name);
    }
  }
  for (const EditableJson& module : list_in(folder, modules_name)) {
    if (module.contains("path") && module["path"].is_string())
      names.insert(module["path"].get<std::string>());
  }
  if (const EditableJson router = list_in(folder, router_name);
      router.contains("types") && router["types"].is_object()) {
    for (const auto& type : router["types"].items()) names.insert(type.key());
  }
  // A file never leads outside its folder.
  std::erase_if(names, [](const std::string& name) { return !is_entry_name(name); });
  return {names.begin(), names.end()};
}

bool lists_subfolders(const Listing& listing) {
  return std::ranges::any_of(listing, [](const FolderEntry& entry) {
    return entry.name == pipeline_index_name || entry.name == modules_name ||
           entry.name == router_name;
  });
}

}  // namespace tensorkeep
