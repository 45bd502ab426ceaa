#pragma once

#include <vector>

#include "core/io/folder.hpp"
#include "core/json/document.hpp"
#include "formats/containers/gguf.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::tokenizers {

/// Adds the tokens, the special ones, the chat templates and the defaults for sampling. `rows` are
/// the embedding's. For Phi-3's tokenizer it also adds to `general.name`, which llama.cpp goes by.
void describe_tokenizer(const Folder& folder, const JsonDocument& config, std::uint64_t rows,
                        gguf::Header& header, std::vector<Skipped>& skipped);

}  // namespace tensorkeep::tokenizers
