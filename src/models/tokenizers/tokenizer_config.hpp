#pragma once

#include <vector>

#include "models/tokenizers/classes.hpp"
#include "models/tokenizers/settings_file.hpp"
#include "models/tokenizers/vocabulary.hpp"

// What `tokenizer_config.json` and the older files beside it add to a vocabulary.
namespace tensorkeep::tokenizers {

/// Adds the added tokens and the settings for normalizing, and reports the unknown keys.
void apply_settings(const Folder& folder, const SettingsFile& settings, const ClassChoice& choice,
                    Vocabulary& vocabulary, std::vector<Skipped>& skipped);

/// Finds the special tokens and marks them as such, and settles the vocabulary's `frame`.
Roles find_special_tokens(const Folder& folder, const SettingsFile& settings,
                          const JsonDocument& config, const ClassChoice& choice,
                          Vocabulary& vocabulary, std::vector<Skipped>& skipped);

}  // namespace tensorkeep::tokenizers
