#pragma once

#include <optional>
#include <string>

#include "core/io/folder.hpp"
#include "tensorkeep/dtype.hpp"

// A model's `config.json`.
namespace tensorkeep {

inline constexpr const char* config_name = "config.json";

/// What a conversion does to the weights, which the config must then say.
struct ConfigChange {
  std::optional<DType> dtype;
  bool is_dequantized = false;
  /// The JSON of a new `quantization_config`, or empty.
  std::string quantization;

  bool is_about_quantization() const { return is_dequantized || !quantization.empty(); }
  bool is_any() const { return is_about_quantization() || (dtype && is_wide_float(*dtype)); }
  /// The rest of the text stays as it is.
  std::string applied_to(std::string json) const;
};

/// Throws if the folder has no config that says it.
std::string model_type_in(const Folder& folder);

}  // namespace tensorkeep
