#pragma once

#include <string>

#include "models/tokenizers/vocabulary.hpp"

namespace tensorkeep::tokenizers {

/// The text of `tokenizer.json`. The vocabulary has a `frame`, and merges if it is BPE.
std::string tokenizer_json_text(const Vocabulary& vocabulary, const Roles& roles);

}  // namespace tensorkeep::tokenizers
