#pragma once

#include "models/derive/map_weights.hpp"
#include "models/gguf/translate.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// Puts llama.cpp's tensors in the place of Transformers' in a draft of `floats`, which is `stored`
/// dequantized. A weight whose codes GGUF can hold as they are gets an `encoding` with `blocks`.
GgufModel translate_draft(const Model& stored, const Model& floats, Draft& draft);

/// Puts the tensors of `made` in the place of the draft's weights, which they were made from, and
/// reports the draft's metadata as left out.
void take_gguf_tensors(const GgufModel& made, Draft& draft);

}  // namespace tensorkeep
