#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/folder.hpp"
#include "core/json/document.hpp"
#include "tensorkeep/checkpoint.hpp"

namespace tensorkeep::tokenizers {

/// llama.cpp and SentencePiece number these alike.
enum class TokenKind : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

struct Token {
  std::string text;
  TokenKind kind = TokenKind::unused;
  float score = -10000;
};

/// A tokenizer, in llama.cpp's terms.
struct Vocabulary {
  /// How text is split before merging. Empty for SentencePiece, which merges by scores instead.
  std::string splitter;
  /// By id. A gap has no text.
  std::vector<Token> tokens;
  std::vector<std::string> merges;
  /// Those that the tokenizer puts around a text, if it says.
  std::optional<std::string> opening;
  std::optional<std::string> closing;
  std::optional<bool> adds_space;

  Token& at(std::uint64_t id);
  /// One that is matched whole, before any splitting.
  void add(std::uint64_t id, std::string_view text, bool is_special);
};

/// From `tokenizer.json`, `tokenizer.model`, or `vocab.json` and `merges.txt`. `tokenizer_class`
/// says how the last two split.
Vocabulary read_vocabulary(const Folder& folder, std::string_view tokenizer_class,
                           std::vector<Skipped>& skipped);

/// llama.cpp's name for the splitting of a byte-level `tokenizer.json`. Throws if it has none.
std::string splitter_of(const JsonDocument& tokenizer);
/// The steps of a normalizer, pre-tokenizer or post-processor, which may be a sequence under
/// `list`.
std::vector<Json> steps_of(const JsonDocument& tokenizer, std::string_view key,
                           std::string_view list);

}  // namespace tensorkeep::tokenizers
