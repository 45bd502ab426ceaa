#pragma once

#include <cstdint>

#include "models/config/editable_json.hpp"

// Changes to a parsed `config.json`, whose text model may have its settings in `text_config`.
namespace tensorkeep {

/// Sets `vocab_size` wherever the config has it, or else among the text model's settings.
void set_vocabulary_size(EditableJson& config, std::uint64_t size);

/// Says that the head is not the embedding.
void set_untied(EditableJson& config);

}  // namespace tensorkeep
