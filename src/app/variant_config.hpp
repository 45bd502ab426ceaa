#pragma once

#include "models/derive/history.hpp"

// A folder's config is that of its main weights, and a variant may be quantized otherwise.
namespace tensorkeep {

/// Whether it was chosen as one, or is a file such as "model.bf16.safetensors".
bool is_variant(const Input& input);

/// Takes the quantization out of the config of a float variant. Other models stay as they are.
void fit_config_to_variant(Model& model);

}  // namespace tensorkeep
