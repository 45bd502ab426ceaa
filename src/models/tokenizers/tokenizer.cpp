#include "models/tokenizers/tokenizer.hpp"

#include <algorithm>
#include <cstring>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/tokenizers/chat_templates.hpp"
#include "models/tokenizers/generation.hpp"
#include "models/tokenizers/quirks.hpp"
#include "models/tokenizers/readers.hpp"
#include "models/tokenizers/splitters.hpp"
#include "models/tokenizers/tokenizer_config.hpp"

namespace tensorkeep::tokenizers {
namespace {

using gguf::Value;

void fit_to(std::uint64_t rows, Vocabulary& vocabulary, std::vector<Skipped>& skipped) {
  std::vector<Token>& tokens = vocabulary.tokens;
  for (std::uint64_t id = rows; id < tokens.size(); ++id) {
    if (tokens[id].kind == TokenKind::normal || tokens[id].kind == TokenKind::byte) {
      fail(ErrorCode::corrupt,
           "the tokenizer has {} tokens, and the embedding only {} rows. Check that it belongs "
           "to these weights",
           with_commas(tokens.size()), with_commas(rows));
    }
    if (!tokens[id].text.empty())
      skipped.push_back({tokens[id].text, "the embedding has no row for this token"});
  }
  vocabulary.at(rows - 1);
  tokens.resize(rows);
}

/// Puts a vocabulary in llama.cpp's terms, and reports where llama.cpp will depart from it.
class VocabularyWriter {
 public:
  VocabularyWriter(Vocabulary& vocabulary, Roles& roles, gguf::Header& header,
                   std::vector<Skipped>& skipped)
      : vocabulary_(vocabulary), roles_(roles), header_(header), skipped_(skipped) {}

  void run() {
    switch (vocabulary_.algorithm) {
      case Algorithm::byte_level:
        put_byte_level();
        break;
      case Algorithm::sentencepiece:
        is_gemma4() ? put_gemma4() : put_sentencepiece();
        break;
      case Algorithm::word_piece:
        put_word_piece();
        break;
      case Algorithm::unigram:
        put_unigram();
        break;
    }
    if (vocabulary_.composes_characters) put("normalizer.nfc", Value::flag(true));
    check_added_tokens();
    put_special_tokens();
    put_tokens();
  }

 private:
  void put(std::string_view key, Value value) { header_.set(ggml_key(key), std::move(value)); }
  void remark(const char* key, std::string reason) {
    skipped_.push_back({fmt::format("tokenizer: {}", key), std::move(reason)});
  }
  bool has_token(std::string_view text) const {
    return std::ranges::count(vocabulary_.tokens, text, &Token::text) > 0;
  }

  void put_model(std::string_view model, std::string_view splitter = "default") {
    put("model", Value::text(model));
    put("pre", Value::text(splitter));
  }

  void put_scores() {
    std::vector<float> scores;
    scores.reserve(vocabulary_.tokens.size());
    for (const Token& token : vocabulary_.tokens) scores.push_back(token.score);
    put("scores", Value::list(scores));
  }

  void put_byte_level() {
    if (vocabulary_.merges.empty())
      fail(ErrorCode::unsupported, "the tokenizer has no merges, which llama.cpp refuses");
    put_model("gpt2", vocabulary_.splitter->name());
    put("merges", Value::list(vocabulary_.merges));
  }

  bool is_gemma4() const {
    return vocabulary_.prefix == Prefix::none && !vocabulary_.merges.empty() &&
           has_token("<turn|>") && roles_.contains("bos");
  }

  void put_gemma4() {
    put_model("gemma4", "gemma4");
    put("merges", Value::list(vocabulary_.merges));
    put("add_space_prefix", Value::flag(false));
    for (Token& token : vocabulary_.tokens) {
      if (token.is_added() && gemma4_visible_tokens.contains(token.text))
        token.kind = TokenKind::user_defined;
    }
    if (vocabulary_.frame->opening.empty())
      remark("post_processor", "llama.cpp always puts the first token before Gemma 4's text");
  }

  void put_prefix() {
    const Prefix prefix = vocabulary_.prefix;
    put("add_space_prefix", Value::flag(prefix != Prefix::none));
    if (prefix == Prefix::none || prefix == Prefix::every) return;
    // The two ways differ only in spaces at the start, which are dropped then.
    if (prefix == Prefix::always && vocabulary_.merges_spaces) return;
    put("metaspace.prepend_scheme", Value::text(prefix == Prefix::first ? "first" : "always"));
    remark("prepend_scheme",
           prefix == Prefix::first
               ? "llama.cpp also puts a space before text that follows a special token or starts "
                 "with a space"
               : "llama.cpp also puts a space before text that starts with one");
  }

  /// llama.cpp finds a user-defined token before it marks spaces, and prints it as it is.
  void unmark_user_tokens() {
    for (Token& token : vocabulary_.tokens) {
      if (token.kind == TokenKind::user_defined)
        token.text = with_replaced(token.text, space_mark, " ");
    }
  }

  void put_sentencepiece() {
    put_model("llama");
    put_scores();
    put_prefix();
    unmark_user_tokens();
  }

  void require_unknown_token() {
    const auto found = std::ranges::find(vocabulary_.tokens, TokenKind::unknown, &Token::kind);
    if (found != vocabulary_.tokens.end())
      roles_["unk"] = static_cast<std::uint64_t>(found - vocabulary_.tokens.begin());
    if (!roles_.contains("unk")) refuse_tokenizer("has no token for unknown text");
  }

  void put_unigram() {
    require_unknown_token();
    put_model("t5");
    put_scores();
    put_prefix();
    put("remove_extra_whitespaces", Value::flag(vocabulary_.merges_spaces));
    const std::string& map = vocabulary_.character_map;
    if (!map.empty()) {
      // The size of a trie comes first, and the replacements follow the trie.
      std::uint32_t trie_size = 0;
      std::memcpy(&trie_size, map.data(), std::min(map.size(), sizeof trie_size));
      if (trie_size + sizeof trie_size >= map.size())
        fail_damaged("the tokenizer's precompiled_charsmap is cut off");
      put("precompiled_charsmap", byte_list(map));
    } else if (vocabulary_.merges_spaces && vocabulary_.is_from_tokenizer_json) {
      remark("normalizer",
             "without a precompiled_charsmap, llama.cpp does not take tabs and line feeds for "
             "spaces");
    }
    if (vocabulary_.merges_spaces && vocabulary_.prefix == Prefix::none)
      remark("add_prefix_space", "llama.cpp puts a space before the text when it merges spaces");
    if (vocabulary_.composes_characters)
      remark("NFC", "this is written, but llama.cpp b9222 does not read it");
    unmark_user_tokens();
  }

  void put_word_piece() {
    require_unknown_token();
    put_model("bert");
    const bool strips_accents = vocabulary_.strips_accents.value_or(vocabulary_.lowers_case);
    put("normalizer.lowercase", Value::flag(vocabulary_.lowers_case));
    put("normalizer.strip_accents", Value::flag(strips_accents));
    if (!vocabulary_.lowers_case || !strips_accents) {
      remark(vocabulary_.lowers_case ? "strip_accents" : "do_lower_case",
             "this is written, but llama.cpp b9222 lowers case and strips accents all the same. "
             "Use a llama.cpp that reads tokenizer.ggml.normalizer.lowercase");
    }
    Frame& frame = *vocabulary_.frame;
    if (frame.opening.empty() && frame.closing.empty() && roles_.contains("cls") &&
        roles_.contains("sep")) {
      frame = {{roles_["cls"]}, {roles_["sep"]}, {roles_["sep"]}};
      remark("post_processor", "llama.cpp always puts the cls and sep tokens around WordPiece");
    }
    if (frame.opening.size() != 1 || frame.closing.size() != 1)
      refuse_tokenizer("is WordPiece that does not put one token at each end of a text");
    roles_["sep"] = frame.closing[0];
    mark_word_starts();
  }

  /// llama.cpp marks the pieces that start a word, and not those that go on with one.
  void mark_word_starts() {
    const std::string& mark = vocabulary_.continuation;
    std::vector<Token*> clashing;
    {
      const TokenIndex index(vocabulary_.tokens);
      for (Token& token : vocabulary_.tokens) {
        if (token.kind == TokenKind::user_defined && index.find(mark + token.text))
          clashing.push_back(&token);
      }
    }
    for (Token* token : clashing) {
      token->kind = TokenKind::normal;
      skipped_.push_back({token->text, "llama.cpp finds this added token only at a word's start"});
    }
    for (Token& token : vocabulary_.tokens) {
      if (token.kind != TokenKind::normal) continue;
      const bool goes_on = token.text.starts_with(mark) && token.text.size() > mark.size();
      token.text.replace(0, goes_on ? mark.size() : 0, goes_on ? "" : space_mark);
    }
  }

  /// Whether llama.cpp's rule for Phi-3 strips after just the tokens that should be.
  bool strips_as_phi3() const {
    // llama.cpp fails to load a model of that name without these four.
    return has_token("</s>") &&
           !phi3_unstripped.any([&](std::string_view text) { return !has_token(text); }) &&
           std::ranges::all_of(vocabulary_.tokens, [](const Token& token) {
             return !token.is_added() || token.strips_right != phi3_unstripped.contains(token.text);
           });
  }

  void remark_on_added(const char* key, bool Token::* flag, std::string_view instead) {
    const std::vector<Token>& tokens = vocabulary_.tokens;
    const auto first = std::ranges::find(tokens, true, flag);
    if (first == tokens.end()) return;
    const auto others = std::ranges::count(tokens, true, flag) - 1;
    remark(key, fmt::format("llama.cpp {} {}{}", instead, quote(first->text),
                            others > 0 ? fmt::format(" and {} more added tokens", others) : ""));
  }

  /// llama.cpp goes by the model's name, so that must say Phi-3 just where the tokenizer is
  /// Phi-3's.
  void fit_name(bool is_phi3) {
    std::string name = header_.find("general.name")->as_text();
    if (is_phi3 && !phi3_names.has_part_of(lower_case(name))) name += " (Phi3)";
    if (!is_phi3) {
      phi3_names.each([&](std::string_view part) {
        for (std::size_t at = 0; (at = lower_case(name).find(part)) != std::string::npos;)
          name.replace(at + 3, part.size() - 4, " ");
      });
    }
    header_.set("general.name", Value::text(name));
  }

  void check_added_tokens() {
    const bool is_phi3 = strips_as_phi3();
    fit_name(is_phi3);
    const bool is_word_piece = vocabulary_.algorithm == Algorithm::word_piece;
    if (!is_word_piece &&
        !(vocabulary_.algorithm == Algorithm::unigram && vocabulary_.merges_spaces)) {
      remark_on_added("lstrip", &Token::strips_left, "keeps the white space before");
      if (!is_phi3) remark_on_added("rstrip", &Token::strips_right, "keeps the white space after");
    }
    remark_on_added("single_word", &Token::is_single_word, "also looks within words for");
    if (vocabulary_.lowers_case || vocabulary_.prefix == Prefix::every)
      remark_on_added("normalized", &Token::is_normalized, "does not normalize text to look for");
  }

  void put_end(const char* role, const Ids& added) {
    if (added.size() == 1) roles_[role] = added[0];
    put(fmt::format("add_{}_token", role), Value::flag(added.size() == 1));
    if (added.size() < 2) return;
    std::string texts;
    for (const std::uint64_t id : added) texts += vocabulary_.tokens[id].text;
    remark("post_processor",
           fmt::format("llama.cpp adds at most one token at each end of a text, so it does not add "
                       "{}. A chat template or the prompt must have them",
                       quote(texts)));
  }

  /// To rerank, llama.cpp puts the last token between two texts, and then the separator if asked.
  void put_separator(const Frame& frame) {
    if (frame.closing.size() != 1) return;
    const Ids& between = frame.between;
    const bool is_word_piece = vocabulary_.algorithm == Algorithm::word_piece;
    const bool follows_last = !between.empty() && between[0] == frame.closing[0];
    const bool adds =
        follows_last && between.size() == 2 && (!is_word_piece || between[1] == frame.closing[0]);
    if (adds) roles_["sep"] = between[1];
    put("add_sep_token", Value::flag(adds));
    if (!adds && !between.empty() && between != frame.closing)
      remark("post_processor.pair", "llama.cpp puts only the last token between a pair of texts");
  }

  void put_special_tokens() {
    const Frame& frame = *vocabulary_.frame;
    put_end("bos", frame.opening);
    put_end("eos", frame.closing);
    put_separator(frame);
    for (const auto& [role, key] : role_keys) {
      if (const auto found = roles_.find(role); found != roles_.end())
        put(key, Value::count(static_cast<std::uint32_t>(found->second)));
    }
  }

  void put_tokens() {
    std::vector<Token>& tokens = vocabulary_.tokens;
    std::vector<std::string> texts;
    std::vector<std::int32_t> kinds;
    for (std::size_t id = 0; id < tokens.size(); ++id) {
      if (tokens[id].text.empty()) tokens[id] = {padding_text(id)};
      texts.push_back(tokens[id].text);
      kinds.push_back(static_cast<std::int32_t>(tokens[id].kind));
    }
    TokenIndex(tokens).check_unique();
    put("tokens", Value::list(texts));
    put("token_type", Value::list(kinds));
  }

  Vocabulary& vocabulary_;
  Roles& roles_;
  gguf::Header& header_;
  std::vector<Skipped>& skipped_;
};

}  // namespace

void describe_tokenizer(const Folder& folder, const JsonDocument& config, std::uint64_t rows,
                        gguf::Header& header, std::vector<Skipped>& skipped) {
  if (header.find("general.name") == nullptr)
    header.set("general.name", Value::text(as_utf8(folder.name())));
  const auto settings = SettingsFile::in(folder, "tokenizer_config.json", skipped);
  const ClassChoice choice(*settings, config);
  Vocabulary vocabulary = read_vocabulary(folder, *settings, choice, skipped);
  apply_settings(folder, *settings, choice, vocabulary, skipped);
  fit_to(rows, vocabulary, skipped);
  Roles roles = find_special_tokens(folder, *settings, config, choice, vocabulary, skipped);
  const auto end_in = [&] {
    return roles.contains("eos") ? std::optional(roles["eos"]) : std::nullopt;
  };
  const std::optional<std::uint64_t> named_end = end_in();
  VocabularyWriter(vocabulary, roles, header, skipped).run();
  if (const auto cleans = JsonDocument::find(settings->root(), "clean_up_tokenization_spaces")) {
    header.set(ggml_key("clean_spaces"),
               Value::flag(settings->flag(*cleans, "clean_up_tokenization_spaces")));
  }
  put_generation_settings(*SettingsFile::in(folder, "generation_config.json", skipped), config,
                          vocabulary, {end_in(), named_end}, header);
  put_chat_templates(folder, *settings, header, skipped);
}

}  // namespace tensorkeep::tokenizers
