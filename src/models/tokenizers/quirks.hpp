#pragma once

#include "models/config/words.hpp"

// What llama.cpp does for particular models, in both directions.
namespace tensorkeep::tokenizers {

/// Gemma 4's special tokens that llama.cpp's chat parser must see, and so are user-defined in GGUF.
inline constexpr Words gemma4_visible_tokens =
    "<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|\"|>";

/// If `general.name` has one of these in lower case, llama.cpp strips the white space after every
/// added token, apart from `phi3_unstripped`.
inline constexpr Words phi3_names = "phi-3 phi3";
inline constexpr Words phi3_unstripped = "<unk> <s> <|endoftext|>";

}  // namespace tensorkeep::tokenizers
