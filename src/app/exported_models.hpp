#pragma once

#include <optional>
#include <string>

#include "core/io/folder.hpp"
#include "tensorkeep/model.hpp"

// Repositories whose weights were exported from Transformers, and whose config is still its own.
namespace tensorkeep {

inline constexpr const char* onnx_subfolder = "onnx";

/// For a folder with no weights of its own: the name of "onnx/model.onnx", or of a variant such as
/// "onnx/model_quantized.onnx", within that subfolder.
std::optional<std::string> exported_model_in(const Folder& folder, const Listing& listing,
                                             const std::string& variant);

/// For one file that is to get PyTorch's layout, such as tf_model.h5: makes the config beside it,
/// or above its "onnx" folder, go with it.
void take_config_of_export(Model& model);

}  // namespace tensorkeep
