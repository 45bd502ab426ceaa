#include "models/tokenizers/vocabulary.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "formats/containers/protobuf.hpp"

namespace tensorkeep::tokenizers {
namespace {

constexpr std::uint64_t max_tokens = 2'000'000;
constexpr std::string_view space_mark = "\xE2\x96\x81";

[[noreturn]] void refuse(std::string_view what) {
  fail(ErrorCode::unsupported,
       "the tokenizer {}. Byte-level BPE is supported, and SentencePiece BPE with byte fallback",
       what);
}

void read_tokens(const JsonDocument& json, Json ids, Vocabulary& out) {
  for (const auto [text, id] : json.object(ids, "vocab"))
    out.at(json.count(id, text)) = {std::string(text), TokenKind::normal};
}

std::string merge_of(const JsonDocument& json, Json merge) {
  if (merge.is_string()) return std::string(json.text(merge, "merges"));
  std::string joined;
  for (const Json part : json.array(merge, "merges"))
    joined += (joined.empty() ? "" : " ") + std::string(json.text(part, "merges"));
  return joined;
}

/// SentencePiece makes the token of the highest score first, which is that of the earliest merge.
void score_by_merges(const JsonDocument& json, Json model, Vocabulary& out) {
  std::unordered_map<std::string_view, Token*> by_text;
  for (Token& token : out.tokens) {
    by_text[token.text] = &token;
    token.score = -1e9F;
    if (token.text.size() == 6 && token.text.starts_with("<0x") && token.text.ends_with('>'))
      token.kind = TokenKind::byte;
    if (token.text == json.text_or(model, "unk_token", "<unk>")) token.kind = TokenKind::unknown;
  }
  float score = 0;
  for (std::string& merge : out.merges) {
    if (const std::size_t gap = merge.find(' ', 1); gap != std::string::npos) merge.erase(gap, 1);
    if (const auto found = by_text.find(merge); found != by_text.end())
      found->second->score = std::max(found->second->score, score--);
  }
  out.merges.clear();
}

/// Whether a SentencePiece-like `tokenizer.json` puts a space before the text.
bool adds_space(const JsonDocument& json) {
  bool adds = false;
  bool marks_spaces = false;
  for (const auto& [key, list] :
       {std::pair("normalizer", "normalizers"), std::pair("pre_tokenizer", "pretokenizers")}) {
    for (const Json step : steps_of(json, key, list)) {
      const std::string_view type = json.text_or(step, "type");
      if (type == "Metaspace") {
        adds |= json.text_or(step, "prepend_scheme", "always") != "never" &&
                json.flag_or(step, "add_prefix_space", true);
      } else if (type != "Prepend" &&
                 (type != "Replace" || json.text_or(step, "content") != space_mark)) {
        refuse("has the step " + quote(type));
      }
      adds |= type == "Prepend";
      marks_spaces |= type != "Prepend";
    }
  }
  if (!marks_spaces) refuse("does not mark spaces as SentencePiece does");
  return adds;
}

void read_additions(const JsonDocument& json, Vocabulary& out) {
  if (const auto added = JsonDocument::find(json.root(), "added_tokens")) {
    for (const Json token : json.array(*added, "added_tokens"))
      out.add(json.count(json.field(token, "id"), "id"), json.text_or(token, "content"),
              json.flag_or(token, "special", false));
  }
  out.opening = out.closing = "";
  for (const Json step : steps_of(json, "post_processor", "processors")) {
    if (json.text_or(step, "type") == "ByteLevel") continue;
    if (json.text_or(step, "type") != "TemplateProcessing")
      refuse("has the step " + quote(json.text_or(step, "type")));
    std::string* side = &*out.opening;
    for (const Json item : json.array(json.field(step, "single"), "single")) {
      const auto special = JsonDocument::find(item, "SpecialToken");
      if (special && !side->empty()) refuse("puts several tokens at one end of a text");
      if (special) *side = json.text_or(*special, "id");
      if (!special) side = &*out.closing;
    }
  }
}

Vocabulary read_sentencepiece(const std::shared_ptr<const Source>& file,
                              std::vector<Skipped>& skipped) {
  const Message model(memory_source(Bytes::of(read_text(*file))));
  const Message trainer = model.message(2);
  const Message normalizer = model.message(3);
  if (trainer.integer(3, 1) != 2) refuse("is a SentencePiece model of another type than BPE");
  if (trainer.integer(35) == 0 || trainer.integer(24) != 0)
    refuse("has no byte fallback, or puts spaces after words");
  if (normalizer.range(2).value_or(Range()).size > 0 || normalizer.integer(4, 1) != 0)
    skipped.push_back(
        {"tokenizer.model", "llama.cpp does not normalize text or spaces as it does"});
  Vocabulary out{.adds_space = normalizer.integer(3, 1) != 0};
  model.for_each(1, [&](const Message& piece) {
    const std::uint64_t kind = piece.integer(3, 1);
    if (kind < 1 || kind > 6) refuse("has a token of an unknown type");
    out.at(out.tokens.size()) = {piece.text(1), static_cast<TokenKind>(kind), piece.real(2)};
  });
  return out;
}

Vocabulary read_tokenizer_json(const Source& file,
                               const std::shared_ptr<const Source>& sentencepiece,
                               std::vector<Skipped>& skipped) {
  const JsonDocument json(read_text(file), "the tokenizer", ErrorCode::corrupt);
  const Json model = json.field(json.root(), "model");
  const std::string_view type =
      json.text_or(model, "type", JsonDocument::find(model, "merges") ? "BPE" : "unknown");
  if (type != "BPE") refuse("is of the type " + quote(type));
  if (!json.text_or(model, "continuing_subword_prefix").empty() ||
      !json.text_or(model, "end_of_word_suffix").empty())
    refuse("marks the parts of words");
  const std::vector<Json> steps = steps_of(json, "pre_tokenizer", "pretokenizers");
  const bool is_byte_level = std::ranges::any_of(
      steps, [&](Json step) { return json.text_or(step, "type") == "ByteLevel"; });
  if (!is_byte_level && !json.flag_or(model, "byte_fallback", false))
    refuse("has no byte fallback");

  Vocabulary out;
  read_tokens(json, json.field(model, "vocab"), out);
  std::optional<Vocabulary> scored;
  if (!is_byte_level && sentencepiece) {
    scored = with_file(sentencepiece->name(),
                       [&] { return read_sentencepiece(sentencepiece, skipped); });
  }
  // A vocabulary that was extended or trained again leaves an old tokenizer.model behind.
  if (scored && std::ranges::equal(scored->tokens, out.tokens, {}, &Token::text, &Token::text)) {
    out = std::move(*scored);
  } else {
    for (const Json merge : json.array(json.field(model, "merges"), "merges"))
      out.merges.push_back(merge_of(json, merge));
    if (!is_byte_level) score_by_merges(json, model, out);
  }
  if (is_byte_level) out.splitter = splitter_of(json);
  if (!is_byte_level) out.adds_space = adds_space(json);
  read_additions(json, out);
  return out;
}

Vocabulary read_vocab_and_merges(const Source& vocab, const Source& merges,
                                 std::string_view tokenizer_class) {
  const bool is_qwen = tokenizer_class.starts_with("Qwen2Tokenizer");
  if (!is_qwen && !tokenizer_class.starts_with("GPT2Tokenizer"))
    refuse("has no tokenizer.json, and is of the class " + quote(tokenizer_class));
  Vocabulary out{is_qwen ? "qwen2" : "gpt-2"};
  const JsonDocument json(read_text(vocab), "the vocabulary", ErrorCode::corrupt);
  read_tokens(json, json.root(), out);
  const std::string text = read_text(merges);
  for (const std::string_view line : lines_of(without_byte_order_mark(text))) {
    if (!trimmed(line).empty() && !line.starts_with("#version"))
      out.merges.emplace_back(trimmed(line));
  }
  return out;
}

}  // namespace

Token& Vocabulary::at(std::uint64_t id) {
  if (id >= max_tokens)
    fail(ErrorCode::limit_exceeded, "the tokenizer has the id {}, and the limit is {}", id,
         with_commas(max_tokens));
  tokens.resize(std::max<std::size_t>(tokens.size(), id + 1));
  return tokens[id];
}

void Vocabulary::add(std::uint64_t id, std::string_view text, bool is_special) {
  Token& token = at(id);
  token.text = text;
  if (token.kind != TokenKind::unknown)
    token.kind = is_special ? TokenKind::control : TokenKind::user_defined;
  // Such a token is matched in the text as it is.
  for (std::size_t mark = 0; !is_special && splitter.empty() &&
                             (mark = token.text.find(space_mark)) != std::string::npos;)
    token.text.replace(mark, space_mark.size(), " ");
}

Vocabulary read_vocabulary(const Folder& folder, std::string_view tokenizer_class,
                           std::vector<Skipped>& skipped) {
  const auto sentencepiece = folder.open_if_there("tokenizer.model");
  if (const auto file = folder.open_if_there("tokenizer.json"))
    return with_file(file->name(),
                     [&] { return read_tokenizer_json(*file, sentencepiece, skipped); });
  if (sentencepiece)
    return with_file(sentencepiece->name(),
                     [&] { return read_sentencepiece(sentencepiece, skipped); });
  const auto vocab = folder.open_if_there("vocab.json");
  const auto merges = folder.open_if_there("merges.txt");
  if (vocab && merges)
    return with_file(vocab->name(),
                     [&] { return read_vocab_and_merges(*vocab, *merges, tokenizer_class); });
  fail(ErrorCode::not_found,
       "GGUF needs the tokenizer. Put tokenizer.json, tokenizer.model, or vocab.json and "
       "merges.txt in the folder of the weights");
}

}  // namespace tensorkeep::tokenizers
