#pragma once

#include <cstdint>

#include "models/config/editable_json.hpp"

// Changes to a parsed `config.json`, whose text model may have its settings in `text_config`.
namespace tensorkeep {

/// Sets `vocab_size` wherever the config has it, or else among the text model's settings.
void set_vocabulary_size(EditableJson& config, std::uint64_t size);

/// Says that the head is not the embedding.
void set_untied(EditableJson& config);

/// False if `set_untied` would also change what the model computes: to T5 and other
/// encoder-decoders, a tie means that the decoder's output is scaled too.
bool may_set_untied(const EditableJson& config);

}  // namespace tensorkeep
