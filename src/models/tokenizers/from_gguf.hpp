#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/containers/gguf.hpp"
#include "models/config/editable_json.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::tokenizers {

/// The texts of Transformers' files for a GGUF file's tokenizer, chat templates and defaults for
/// sampling, by their paths, which may lead into `additional_chat_templates/`. Adds the ids of the
/// special tokens to `config`, and to its `text_config` if it has one. Answers for every key that
/// starts with `tokenizer.` or `general.sampling.`, apart from `tokenizer.ggml.token_type_count`.
std::map<std::string, std::string> tokenizer_files(const gguf::Header& header, EditableJson& config,
                                                   std::vector<Skipped>& skipped);

}  // namespace tensorkeep::tokenizers
