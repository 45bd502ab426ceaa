#pragma once

#include <map>
#include <string>
#include <vector>

#include "models/tokenizers/gguf_fields.hpp"
#include "models/tokenizers/settings_file.hpp"

namespace tensorkeep::tokenizers {

/// Adds the tokenizer's and the processor's. `settings` is the folder's `tokenizer_config.json`.
void put_chat_templates(const Folder& folder, const SettingsFile& settings, gguf::Header& header,
                        std::vector<Skipped>& skipped);

/// Adds a file for each template of a GGUF file.
void add_chat_template_files(GgufFields& fields, std::map<std::string, std::string>& files);

}  // namespace tensorkeep::tokenizers
