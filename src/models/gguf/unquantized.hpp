#pragma once

#include <string_view>

#include "tensorkeep/tensor.hpp"

namespace tensorkeep {

/// Whether `llama-quantize` changes the type of this tensor of a GGUF model.
bool is_quantizable(std::string_view architecture, std::string_view name, const TensorType& type);

/// Whether a tensor that is never quantized may still have 16 bits, and is large enough to gain by
/// that. All others are F32 in a translated model.
bool is_large_unquantized(std::string_view name);

}  // namespace tensorkeep
