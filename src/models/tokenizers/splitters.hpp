#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "models/config/words.hpp"

namespace tensorkeep::tokenizers {

/// The pattern that is built into the step `ByteLevel`.
inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view digit_pattern = R"(\p{N})";

/// One of llama.cpp's pre-tokenizers for byte-level BPE.
struct Splitter {
  /// What `tokenizer.ggml.pre` may say. The first is the one that we write.
  Words names;
  /// Each cuts the pieces of the one before. The unused places are empty.
  std::array<std::string_view, 6> patterns;
  /// A word that is a token is not merged from its bytes.
  bool takes_whole_words = false;
  /// Whether the first token is added where the file does not say.
  bool opens_text = false;

  std::string name() const;
};

/// Null if there is none.
const Splitter* splitter_named(std::string_view name);
/// The one with these patterns, and if there is a choice, with that `takes_whole_words`. Throws if
/// llama.cpp has none.
const Splitter& splitter_with(std::span<const std::string> patterns, bool takes_whole_words);

}  // namespace tensorkeep::tokenizers
