#pragma once

#include <vector>

#include "models/derive/map_weights.hpp"
#include "models/gguf/linked_base.hpp"
#include "models/gguf/translate.hpp"

namespace tensorkeep::adapters {

/// The adapter of `base` as llama.cpp's `--lora` wants it, with its effect multiplied by `scale`.
/// Throws unless llama.cpp would apply all of it. Remarks go to `draft`.
GgufModel translate_adapter(const LinkedBase& base, double scale, Draft& draft);

}  // namespace tensorkeep::adapters
