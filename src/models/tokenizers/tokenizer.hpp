#pragma once

#include <vector>

#include "core/io/folder.hpp"
#include "core/json/document.hpp"
#include "formats/containers/gguf.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::tokenizers {

/// Adds the tokens, the special ones, the chat templates and the defaults for sampling. `rows` are
/// the embedding's. Also sets `general.name`, by default to the folder's, as llama.cpp tokenizes
/// differently under some names.
void describe_tokenizer(const Folder& folder, const JsonDocument& config, std::uint64_t rows,
                        gguf::Header& header, std::vector<Skipped>& skipped);

}  // namespace tensorkeep::tokenizers
