#pragma once

#include <vector>

#include "containers/gguf.hpp"
#include "io/folder.hpp"
#include "json/document.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::recipes {

/// Adds the tokens, the special ones and the chat templates. `rows` are the embedding's.
void describe_tokenizer(const Folder& folder, const JsonDocument& config, std::uint64_t rows,
                        gguf::Header& header, std::vector<Skipped>& skipped);

}  // namespace tensorkeep::recipes
