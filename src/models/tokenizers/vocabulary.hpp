#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace tensorkeep::tokenizers {

/// How SentencePiece writes a space.
inline constexpr std::string_view space_mark = "\xE2\x96\x81";

/// llama.cpp and SentencePiece number these alike.
enum class TokenKind : std::uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

struct Token {
  std::string text;
  TokenKind kind = TokenKind::unused;
  float score = -10000;
  // How an added token is matched.
  bool strips_left = false;
  bool strips_right = false;
  bool is_single_word = false;
  bool is_normalized = false;

  /// Whether it is matched whole, before any splitting.
  bool is_added() const {
    return kind == TokenKind::unknown || kind == TokenKind::control ||
           kind == TokenKind::user_defined;
  }
};

enum class Algorithm : std::uint8_t {
  /// BPE on bytes, within the words that a `Splitter` finds.
  byte_level,
  /// BPE on characters, with a token for each byte of the unknown ones.
  sentencepiece,
  word_piece,
  unigram
};

/// Which stretches of text, between added tokens, get a space before them.
enum class Prefix : std::uint8_t {
  none,
  /// As SentencePiece and llama.cpp do.
  every,
  /// The two schemes of `Metaspace`, which pass over text that starts with a space.
  always,
  first
};

using Ids = std::vector<std::uint64_t>;

/// The tokens that are put around a text.
struct Frame {
  Ids opening;
  Ids closing;
  /// Between the two texts of a pair.
  Ids between;
};

/// The ids of the special tokens, by Transformers' names for their roles, such as "bos".
using Roles = std::map<std::string, std::uint64_t, std::less<>>;

struct Splitter;

/// A tokenizer, as it passes between Transformers' files and GGUF.
struct Vocabulary {
  Algorithm algorithm = Algorithm::byte_level;
  /// By id. A gap has no text.
  std::vector<Token> tokens;
  /// "left right", first applied first. SentencePiece's own files have only scores.
  std::vector<std::string> merges;
  /// Only for `byte_level`.
  const Splitter* splitter = nullptr;
  /// Empty if the tokenizer's main file has no post-processor to say.
  std::optional<Frame> frame;
  bool is_from_tokenizer_json = false;

  Prefix prefix = Prefix::none;
  bool merges_spaces = false;
  bool composes_characters = false;
  bool lowers_case = false;
  /// Empty if it follows `lowers_case`.
  std::optional<bool> strips_accents;
  /// SentencePiece's compiled table of replacements.
  std::string character_map;
  /// WordPiece's mark for a piece within a word.
  std::string continuation = "##";

  /// Grows the list to hold `id`.
  Token& at(std::uint64_t id);
  /// Makes it an added token.
  Token& add(std::uint64_t id, std::string_view text, bool is_special);
};

/// Finds tokens by their text, until one's text changes or the list grows.
class TokenIndex {
 public:
  explicit TokenIndex(const std::vector<Token>& tokens);

  std::optional<std::uint64_t> find(std::string_view text) const;
  /// Throws if two tokens have one text.
  void check_unique() const;

 private:
  std::unordered_map<std::string_view, std::uint64_t> ids_;
  std::string_view repeated_;
};

/// What fills a row of the embedding that no token has.
std::string padding_text(std::uint64_t id);
/// Where the space between a merge's halves is.
inline std::size_t gap_in(std::string_view merge) { return merge.find(' ', 1); }
std::string with_replaced(std::string_view text, std::string_view old, std::string_view fresh);

/// Every way to join two normal tokens into a third, in the order of the third's score.
std::vector<std::string> merges_by_score(const std::vector<Token>& tokens);
/// The reverse: a token scores by its earliest merge.
void score_by_merges(Vocabulary& vocabulary);
/// The normal tokens that the merges do not build from their own characters.
Ids unmergeable_tokens(const Vocabulary& vocabulary);

}  // namespace tensorkeep::tokenizers
