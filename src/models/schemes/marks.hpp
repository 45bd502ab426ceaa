#pragma once

#include <map>
#include <optional>
#include <string>

#include "models/config/words.hpp"
#include "tensorkeep/checkpoint.hpp"

// What ComfyUI puts in a file of quantized weights, in the place of a config.
namespace tensorkeep::quant {

/// Its presence says that the weights under the same prefix have scales.
inline constexpr const char* scaled_mark = "scaled_fp8";
/// A tensor of JSON, with the format of its module.
inline constexpr const char* layer_mark = "comfy_quant";
/// A metadata key, whose JSON has the format of each module under "layers".
inline constexpr const char* layers_mark = "_quantization_metadata";

/// Whether a tensor is one of the first two.
bool is_mark(std::string_view name);

/// The format of each module that has one, such as "nvfp4".
using MarkedFormats = std::map<std::string, std::string, std::less<>>;

/// Empty if the file has none. Throws if one names a format or a setting that is not supported.
std::optional<MarkedFormats> read_marks(const Checkpoint& checkpoint);

}  // namespace tensorkeep::quant
