#pragma once

#include "models/derive/map_weights.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// Reports the files of a model's folder that a GGUF export does not read.
void report_files_left_behind(const Model& model, Draft& draft);
/// The same for an adapter, whose GGUF file has no tokenizer.
void report_adapter_files_left_behind(const Model& adapter, Draft& draft);

}  // namespace tensorkeep
