#pragma once

#include "models/derive/map_weights.hpp"
#include "models/gguf/translate.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// Puts llama.cpp's tensors in the place of Transformers' in a draft of `floats`, which is `stored`
/// dequantized. A weight whose codes GGUF can hold as they are gets an `encoding` with `blocks`.
GgufModel translate_draft(const Model& stored, const Model& floats, Draft& draft);

}  // namespace tensorkeep
