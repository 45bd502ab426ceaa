#include "app/model_config.hpp"

#include "core/base/dtype_names.hpp"
#include "core/base/fail.hpp"
#include "core/io/read_text.hpp"
#include "core/json/document.hpp"
#include "core/json/edit.hpp"
#include "models/schemes/recognise.hpp"

namespace tensorkeep {
namespace {

/// Transformers loads a model in the dtype that its config names.
std::string with_dtype(std::string json, DType dtype) {
  for (const std::string_view key : {R"("dtype")", R"("torch_dtype")"}) {
    for (std::size_t at = json.find(key); at != std::string::npos; at = json.find(key, at + 1)) {
      const std::size_t open = json.find_first_not_of(" \t\r\n:", at + key.size());
      if (open == std::string::npos || json[open] != '"') continue;
      const std::size_t length = json.find('"', open + 1) - open - 1;
      const auto old = from_framework_name(std::string_view(json).substr(open + 1, length));
      if (old && is_wide_float(*old)) json.replace(open + 1, length, framework_name(dtype));
    }
  }
  return json;
}

std::string without_quantization(const std::string& json) {
  const auto without_keys = [](std::string object) {
    for (const std::string_view key : quantization_keys)
      object = with_member(object, key, std::nullopt);
    return object;
  };
  const JsonDocument config(json, "the config", ErrorCode::corrupt);
  std::string plain = with_member(without_keys(json), "quantization", std::nullopt);
  const auto inner = JsonDocument::find(config.root(), "text_config");
  if (!inner) return plain;
  const std::string before = simdjson::minify(*inner);
  const std::string after = inner->is_object() ? without_keys(before) : before;
  return after == before ? plain : with_member(plain, "text_config", after);
}

}  // namespace

std::string ConfigChange::applied_to(std::string json) const {
  if (is_about_quantization()) json = without_quantization(json);
  if (dtype && is_wide_float(*dtype)) json = with_dtype(std::move(json), *dtype);
  return quantization.empty() ? json : with_member(json, "quantization_config", quantization);
}

std::string model_type_in(const Folder& folder) {
  const auto file = folder.open_if_there(config_name);
  if (!file)
    fail(ErrorCode::not_found,
         "quantizing needs the model's config.json. Put it in the folder of the weights");
  return with_file(file->name(), [&] {
    const JsonDocument config(read_text(*file), "the config", ErrorCode::corrupt);
    return std::string(config.text(config.field(config.root(), "model_type"), "model_type"));
  });
}

}  // namespace tensorkeep
