#pragma once

#include <vector>

#include "models/config/editable_json.hpp"
#include "models/tokenizers/gguf_fields.hpp"
#include "models/tokenizers/settings_file.hpp"
#include "models/tokenizers/vocabulary.hpp"

// `generation_config.json`, to and from GGUF.
namespace tensorkeep::tokenizers {

/// The one id or the list of them at `key`, without those of no token. For a multimodal config,
/// those of its `text_config` follow.
Ids ids_at(const JsonDocument& json, const std::string& key, const Vocabulary& vocabulary);

struct EndTokens {
  /// The one that the header has already.
  std::optional<std::uint64_t> written;
  /// The tokenizer's `eos_token`, which is another if the post-processor closes texts with another.
  std::optional<std::uint64_t> named;
};

/// Adds the other tokens that end a reply, and the defaults for sampling.
void put_generation_settings(const SettingsFile& generation, const JsonDocument& config,
                             const Vocabulary& vocabulary, const EndTokens& ends,
                             gguf::Header& header);

/// The tokens at which llama.cpp stops because of their text, whatever the keys say.
Ids usual_stop_tokens(const Vocabulary& vocabulary);

/// Adds the defaults for sampling to a generation config.
void add_sampling_settings(GgufFields& fields, EditableJson& generation,
                           std::vector<Skipped>& skipped);

}  // namespace tensorkeep::tokenizers
