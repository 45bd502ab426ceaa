#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/tokenizers/readers.hpp"

namespace tensorkeep::tokenizers {
namespace {

/// Old files do not name their model's type.
std::string_view model_type_of(const SettingsFile& json, Json model) {
  if (JsonDocument::find(model, "type")) return json.text_or(model, "type");
  if (JsonDocument::find(model, "merges")) return "BPE";
  if (JsonDocument::find(model, "max_input_chars_per_word")) return "WordPiece";
  return json.field(model, "vocab").is_array() ? "Unigram" : "WordLevel";
}

/// An `unk_token` is a token like any other in byte-level BPE, which never needs it.
void read_ids(const SettingsFile& json, Json model, Vocabulary& out) {
  const bool has_bytes = out.algorithm == Algorithm::sentencepiece;
  const std::string_view unknown =
      out.algorithm == Algorithm::byte_level ? "" : json.text_or(model, "unk_token", "<unk>");
  for (const auto [text, id] : json.object(json.field(model, "vocab"), "vocab")) {
    const bool is_byte =
        has_bytes && text.size() == 6 && text.starts_with("<0x") && text.ends_with('>');
    const TokenKind kind = is_byte ? TokenKind::byte : TokenKind::normal;
    out.at(json.count(id, text)) = {std::string(text), text == unknown ? TokenKind::unknown : kind};
  }
}

void read_bpe(const SettingsFile& json, Json model, Vocabulary& out) {
  json.check_keys(model, "model",
                  "type vocab merges dropout unk_token fuse_unk byte_fallback ignore_merges "
                  "continuing_subword_prefix end_of_word_suffix");
  if (!json.text_or(model, "continuing_subword_prefix").empty() ||
      !json.text_or(model, "end_of_word_suffix").empty())
    refuse_tokenizer("is BPE that marks the parts of words");
  if (json.number_or(model, "dropout", 0) != 0)
    json.remark("model.dropout", "llama.cpp never leaves merges out at random");
  out.algorithm = is_byte_level(json) ? Algorithm::byte_level : Algorithm::sentencepiece;
  if (out.algorithm == Algorithm::sentencepiece && !json.flag_or(model, "byte_fallback", false))
    refuse_tokenizer("has no byte fallback");
  read_ids(json, model, out);
  for (const Json merge : json.array(json.field(model, "merges"), "merges")) {
    std::string joined;
    if (merge.is_string()) {
      joined = json.text(merge, "merges");
    } else {
      for (const Json half : json.array(merge, "merges"))
        joined.append(joined.empty() ? "" : " ").append(json.text(half, "merges"));
    }
    add_merge(std::move(joined), out);
  }
  if (out.algorithm == Algorithm::sentencepiece) score_by_merges(out);
}

void read_word_piece(const SettingsFile& json, Json model, Vocabulary& out) {
  json.check_keys(model, "model",
                  "type vocab unk_token continuing_subword_prefix max_input_chars_per_word");
  out.algorithm = Algorithm::word_piece;
  out.continuation = json.text_or(model, "continuing_subword_prefix", "##");
  if (out.continuation.empty()) refuse_tokenizer("is WordPiece with no mark for a word's parts");
  if (json.count_or(model, "max_input_chars_per_word", 100) < 100)
    json.remark("model.max_input_chars_per_word", "llama.cpp splits words of any length");
  read_ids(json, model, out);
}

void read_unigram(const SettingsFile& json, Json model, Vocabulary& out) {
  json.check_keys(model, "model", "type vocab unk_id byte_fallback");
  out.algorithm = Algorithm::unigram;
  if (json.flag_or(model, "byte_fallback", false))
    json.remark("model.byte_fallback", "llama.cpp gives the unknown token in place of bytes");
  for (const Json entry : json.array(json.field(model, "vocab"), "vocab")) {
    const auto pair = json.array(entry, "vocab");
    if (pair.size() != 2) json.reject("vocab", "a list of tokens, each with its score");
    out.at(out.tokens.size()) = {std::string(json.text(pair.at(0).value(), "vocab")),
                                 TokenKind::normal,
                                 static_cast<float>(json.number(pair.at(1).value(), "vocab"))};
  }
  const std::uint64_t unknown = json.count_or(model, "unk_id", out.tokens.size());
  if (unknown < out.tokens.size()) out.tokens[unknown].kind = TokenKind::unknown;
}

}  // namespace

void read_added_token(const SettingsFile& json, std::string_view path, std::uint64_t id, Json entry,
                      Vocabulary& out) {
  json.check_keys(entry, path, "id content special lstrip rstrip single_word normalized __type");
  Token& token = out.add(id, json.text(json.field(entry, "content"), "content"),
                         json.flag_or(entry, "special", false));
  token.strips_left = json.flag_or(entry, "lstrip", false);
  token.strips_right = json.flag_or(entry, "rstrip", false);
  token.is_single_word = json.flag_or(entry, "single_word", false);
  token.is_normalized = json.flag_or(entry, "normalized", false);
}

Vocabulary read_tokenizer_json(const SettingsFile& json) {
  // Truncation and padding shape batches, which llama.cpp's callers do for themselves.
  json.check_keys(json.root(), "",
                  "version truncation padding added_tokens normalizer pre_tokenizer "
                  "post_processor decoder model");
  Vocabulary out{.is_from_tokenizer_json = true};
  const Json model = json.field(json.root(), "model");
  const std::string_view type = model_type_of(json, model);
  if (type == "BPE") {
    read_bpe(json, model, out);
  } else if (type == "WordPiece") {
    read_word_piece(json, model, out);
  } else if (type == "Unigram") {
    read_unigram(json, model, out);
  } else {
    refuse_tokenizer("is of the type " + quote(type));
  }
  if (const auto added = JsonDocument::find(json.root(), "added_tokens")) {
    for (const Json entry : json.array(*added, "added_tokens"))
      read_added_token(json, "added_tokens", json.count(json.field(entry, "id"), "id"), entry, out);
  }
  read_steps(json, out);
  return out;
}

}  // namespace tensorkeep::tokenizers
