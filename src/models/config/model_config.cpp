#include "models/config/model_config.hpp"

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/io/read_text.hpp"

namespace tensorkeep {

ModelConfig::ModelConfig(std::string_view text, std::string file, ErrorCode code)
    : JsonDocument(text, "the config", code), file_(std::move(file)) {}

std::unique_ptr<const ModelConfig> ModelConfig::in(const Folder* folder, std::string_view name) {
  const auto file = folder != nullptr ? folder->open_if_there(name) : nullptr;
  if (!file) return nullptr;
  return with_file(file->name(),
                   [&] { return std::make_unique<ModelConfig>(read_text(*file), file->name()); });
}

std::optional<DType> ModelConfig::dtype() const {
  const auto named = from_framework_name(text_or(root(), "dtype", text_or(root(), "torch_dtype")));
  return named && is_wide_float(*named) ? named : std::nullopt;
}

std::vector<std::string> ModelConfig::unread(Json object, Words harmless) const {
  std::vector<std::string> keys;
  for (const auto [key, value] : JsonDocument::object(object, "the settings")) {
    if (!is_unset(value) && !read_.contains(key) && !harmless.contains(key)) keys.emplace_back(key);
  }
  return keys;
}

bool is_unset(Json value) {
  return value.is_null() || (value.is_object() && value.get_object().size() == 0) ||
         (value.is_array() && value.get_array().size() == 0);
}

}  // namespace tensorkeep
