#pragma once

#include <string>
#include <vector>

#include "tensorkeep/model.hpp"

// The files that are saved beside an adapter.
namespace tensorkeep::adapters {

/// Whether the adapter has a tokenizer of its own.
bool has_tokenizer(const Model& adapter);

/// Gives `merged` the adapter's tokenizer, chat templates and settings for generation in the place
/// of its own, and reports the adapter's other files.
void take_files(const Model& adapter, Model& merged);

}  // namespace tensorkeep::adapters
