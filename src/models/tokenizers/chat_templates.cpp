#include "models/tokenizers/chat_templates.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.hpp"

namespace tensorkeep::tokenizers {
namespace {

constexpr std::string_view template_key = "tokenizer.chat_template";
constexpr std::string_view template_folder = "additional_chat_templates";
constexpr std::string_view template_ending = ".jinja";

/// By name.
using Templates = std::map<std::string, std::string>;

/// A name becomes part of a key, and of a file's name.
std::string plain_name(std::string_view name) {
  std::string plain(name);
  const auto is_other = [](char letter) {
    return (letter < '0' || letter > '9') && (letter < 'a' || letter > 'z') &&
           (letter < 'A' || letter > 'Z');
  };
  std::ranges::replace_if(plain, is_other, '_');
  return plain;
}

Templates templates_in(const SettingsFile& json) {
  const auto given = JsonDocument::find(json.root(), "chat_template");
  Templates found;
  if (!given) return found;
  if (given->is_string()) {
    found["default"] = json.text(*given, "chat_template");
  } else if (given->is_object()) {
    for (const auto [name, text] : json.object(*given, "chat_template"))
      found[std::string(name)] = json.text(text, name);
  } else {
    for (const Json each : json.array(*given, "chat_template")) {
      json.check_keys(each, "chat_template", "name template");
      found[std::string(json.text_or(each, "name", "default"))] = json.text_or(each, "template");
    }
  }
  return found;
}

Templates template_files(const Folder& folder, std::vector<Skipped>& skipped) {
  Templates found;
  if (const auto file = folder.open_if_there("chat_template.jinja"))
    found["default"] = read_utf8(*file);
  if (!folder.lists_everything()) return found;
  for (const FolderEntry& entry : folder.list(template_folder)) {
    const std::string path = fmt::format("{}/{}", template_folder, entry.name);
    if (entry.is_folder || entry.is_special || !entry.name.ends_with(template_ending)) {
      skipped.push_back({path, "only .jinja files are read as chat templates"});
      continue;
    }
    found[entry.name.substr(0, entry.name.size() - template_ending.size())] =
        read_utf8(*folder.open(path));
  }
  return found;
}

}  // namespace

void put_chat_templates(const Folder& folder, const SettingsFile& settings, gguf::Header& header,
                        std::vector<Skipped>& skipped) {
  // As in Transformers, a file wins over the settings.
  Templates templates = template_files(folder, skipped);
  templates.merge(templates_in(settings));
  for (const char* file : {"chat_template.json", "processor_config.json"}) {
    for (auto& [name, text] : templates_in(*SettingsFile::in(folder, file, skipped))) {
      if (templates.emplace(name, text).first->second != text)
        templates.emplace(name == "default" ? "processor" : "processor_" + name, std::move(text));
    }
  }
  std::vector<std::string> names;
  for (const auto& [name, text] : templates) {
    std::string key(template_key);
    if (name != "default") key += "." + plain_name(name);
    if (trimmed(text).empty()) {
      skipped.push_back({key, "this chat template is empty"});
      continue;
    }
    if (header.find(key) != nullptr) {
      skipped.push_back({name, "another chat template has the same name in GGUF"});
      continue;
    }
    header.set(key, gguf::Value::text(text));
    if (name != "default") names.push_back(plain_name(name));
  }
  if (!names.empty()) header.set("tokenizer.chat_templates", gguf::Value::list(names));
}

void add_chat_template_files(GgufFields& fields, std::map<std::string, std::string>& files) {
  if (auto text = fields.text(std::string(template_key)))
    files["chat_template.jinja"] = std::move(*text);
  fields.texts("tokenizer.chat_templates");  // The keys themselves give the names.
  for (const std::string& key : fields.unread("tokenizer.chat_template.")) {
    const std::string name = plain_name(key.substr(template_key.size() + 1));
    const std::string path = fmt::format("{}/{}{}", template_folder, name, template_ending);
    if (!files.contains(path)) files[path] = fields.text(key).value_or("");
  }
}

}  // namespace tensorkeep::tokenizers
