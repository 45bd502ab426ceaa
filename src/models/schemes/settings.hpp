#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "models/config/model_config.hpp"
#include "models/schemes/marks.hpp"

namespace tensorkeep::quant {

/// Where AutoGPTQ and AutoAWQ keep their settings.
inline constexpr Words settings_files = "quantize_config.json quant_config.json";
/// Those, and ModelOpt's.
inline constexpr Words quantization_files =
    "quantize_config.json quant_config.json hf_quant_config.json";
/// The config of Mistral's own layout.
inline constexpr const char* mistral_config_name = "params.json";
/// Where a model's config keeps them, the older key first. MLX's key is "quantization".
inline constexpr Words settings_keys = "compression_config quantization_config";

/// What a model's config says of quantization.
struct Settings {
  std::unique_ptr<const ModelConfig> json;
  /// The `quantization_config`, if there is one.
  std::optional<Json> values;
  /// Its members, of which MLX has one for each module.
  std::map<std::string_view, Json> members;
  std::string method;
  std::string model_type;
  /// The model's.
  DType dtype = DType::f32;
  /// Whether the scales of a file with no config are inverses, once some have been looked at.
  mutable std::optional<bool> has_large_scales;
  /// Set if the file has ComfyUI's marks, which take the place of a config.
  std::optional<MarkedFormats> marked_formats;
  /// The file's, in which torchao describes its weights. It may be null.
  const Metadata* metadata = nullptr;

  /// Equal for settings that are the same, and empty for none.
  std::string text() const { return values ? simdjson::minify(*values) : ""; }
};

/// From the files of `folder`, which may be null.
Settings read_settings(const Folder* folder);
/// `config` may be null.
Settings settings_in(std::unique_ptr<const ModelConfig> config);

/// Throws `unsupported` unless each key of `object` is unset, or is in one of the `known` lists. A
/// word such as `pack_dtype=int32` allows only that value. `scheme` is for the message.
void check_keys(Json object, std::initializer_list<Words> known, std::string_view scheme);

}  // namespace tensorkeep::quant
