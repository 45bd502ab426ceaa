#pragma once

#include <string_view>

namespace tensorkeep::fuzz {

/// The input is the structure of a saved state, a `\x1f`, and a safetensors file with its tensors.
/// Whatever we write of it for torch must be a pickle, which unless it keeps classes imports only
/// what torch allows.
void convert_structure(std::string_view input);

}  // namespace tensorkeep::fuzz
