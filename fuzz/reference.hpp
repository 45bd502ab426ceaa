#pragma once

#include <string_view>

namespace tensorkeep::fuzz {

/// The input is a safetensors header, and after any `\x1f` the data. We and the reference must both
/// refuse that file, or find the same tensors in it.
void compare_with_reference(std::string_view input);

}  // namespace tensorkeep::fuzz
