#pragma once

#include <memory>
#include <vector>

#include "core/io/folder.hpp"
#include "models/tokenizers/classes.hpp"
#include "models/tokenizers/settings_file.hpp"
#include "models/tokenizers/vocabulary.hpp"

// The files that can hold a vocabulary.
namespace tensorkeep::tokenizers {

/// From the best of the folder's files. `settings` is its `tokenizer_config.json`.
Vocabulary read_vocabulary(const Folder& folder, const SettingsFile& settings,
                           const ClassChoice& choice, std::vector<Skipped>& skipped);

Vocabulary read_tokenizer_json(const SettingsFile& json);
/// Its normalizer, pre-tokenizer, post-processor and decoder. `out` has the tokens already.
void read_steps(const SettingsFile& json, Vocabulary& out);
bool is_byte_level(const SettingsFile& json);
/// An entry of `added_tokens` or `added_tokens_decoder`.
void read_added_token(const SettingsFile& json, std::string_view path, std::uint64_t id, Json entry,
                      Vocabulary& out);
/// Throws unless it is two tokens with a space between.
void add_merge(std::string merge, Vocabulary& out);

/// With SentencePiece's own ids.
Vocabulary read_sentencepiece(const Source& file, std::vector<Skipped>& skipped);
/// Mistral's `tekken.json`.
Vocabulary read_tekken(const SettingsFile& json);

}  // namespace tensorkeep::tokenizers
