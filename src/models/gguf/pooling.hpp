#pragma once

#include "models/architectures/gguf_keys.hpp"
#include "models/gguf/translate.hpp"

// Sentence Transformers' files as GGUF's keys, and back, for every architecture.
namespace tensorkeep {

/// Sets the pooling of a model whose folder has `modules.json`. Refuses the modules that llama.cpp
/// lacks, and reports the settings that it leaves to its user.
void export_pooling(const Folder& folder, std::string_view architecture, GgufModel& model);

/// Adds the files of a model that pools its tokens into one embedding.
void import_pooling(families::GgufImport& in);

}  // namespace tensorkeep
