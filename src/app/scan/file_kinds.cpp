#include "app/scan/file_kinds.hpp"

#include "app/formats.hpp"
#include "app/model_folder.hpp"
#include "app/weight_names.hpp"
#include "core/base/content_fault.hpp"
#include "core/base/text.hpp"
#include "core/safetensors/impostors.hpp"
#include "formats/code/words.hpp"

namespace tensorkeep::scanning {

std::string_view leaf_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

const Format* format_of(const SourcePtr& file, const std::string& start, std::string_view path) {
  if (lower_case(path).ends_with(".pdmodel")) return nullptr;  // a program, with no weights
  const Format* format = format_by_content({file, start, lower_case(leaf_of(path))});
  return format != nullptr && format->name == "archive" ? nullptr : format;
}

const Format* code_format_named_by(std::string_view path) {
  const Format* format = leaf_of(path).starts_with("._") ? nullptr : format_by_ending(path);
  return format != nullptr && format->find_code != nullptr && !format->has_pickles ? format
                                                                                   : nullptr;
}

bool can_import(const Format& format, const SourcePtr& file) {
  try {
    Collector found;
    format.import(file, found);
    return true;
  } catch (const Error& error) {
    if (!is_fault_of_content(error)) throw;
    return false;
  }
}

bool must_be_weights(std::string_view start, std::string_view path) {
  const std::string name = lower_case(leaf_of(path));
  if (name.ends_with(".json")) return false;
  // These endings say too little: OpenVINO's weights and ONNX's external data are raw values.
  if (name.ends_with(".bin") || name.ends_with(".pb") || name.ends_with(".index") ||
      name.ends_with(".meta")) {
    const bool is_failed_download =
        start.find('\0') == std::string_view::npos && describe_impostor(start);
    return !name.starts_with('.') && (is_failed_download || !stem_of(name).empty() ||
                                      is_training_state(name) || name == "saved_model.pb");
  }
  return is_weights_name(name) || is_foreign_weights_name(name) || is_wrapped_name(name);
}

bool is_named_as_config(std::string_view path) {
  const std::string name = lower_case(path);
  return name.ends_with(".json") || name.ends_with(".yaml") || name.ends_with(".yml");
}

bool is_apple_double(std::string_view start, std::string_view path) {
  return start.starts_with(std::string_view("\0\5\x16\7", 4)) && leaf_of(path).starts_with("._") &&
         (is_named_as_config(path) || path.ends_with(".py"));
}

void check_is_whole(const Format& format, const SourcePtr& file, std::string_view path) {
  // The searches in the other formats reach their files' ends.
  static const code::Words unread("executorch flax gguf paddle tflite");
  if (!unread.has(format.name) || format_by_ending(path) != &format) return;
  try {
    Collector found(file, nullptr, {.skip_unsupported = true});
    format.import(file, found);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::corrupt || !is_fault_of_content(error)) throw;
  }
}

bool starts_with_protocol(std::string_view start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 0 && start[1] <= 5;
}

bool is_named_as_pickle(std::string_view path) {
  const std::string name = lower_case(path);
  return name.ends_with("pkl") || name.ends_with(".pickle");
}

bool is_named_as_storage(std::string_view path) {
  const std::string_view name = leaf_of(path);
  return !name.empty() && (name.find('.') == std::string_view::npos || name.ends_with(".storage"));
}

bool is_torchscript_source(std::string_view path) {
  const std::string name = lower_case(path.substr(path.find('/') + 1));
  return name.ends_with(".py") && name.starts_with("code/");
}

}  // namespace tensorkeep::scanning
