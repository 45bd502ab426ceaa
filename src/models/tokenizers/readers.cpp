#include "models/tokenizers/readers.hpp"

#include <algorithm>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/tokenizers/splitters.hpp"

namespace tensorkeep::tokenizers {
namespace {

using File = std::shared_ptr<const Source>;

[[noreturn]] void refuse_class(const ClassChoice& choice) {
  fail(ErrorCode::unsupported,
       "the tokenizer has no tokenizer.json, and how its class reads this file is not known "
       "(tokenizer_class is {}). "
       "Load the tokenizer in Transformers and call save_pretrained()",
       choice.name().empty() ? "not given" : quote(choice.name()));
}

File open_sentencepiece(const Folder& folder) {
  for (const char* name : {"tokenizer.model", "spiece.model", "sentencepiece.bpe.model"}) {
    if (File file = folder.open_if_there(name)) return file;
  }
  return nullptr;
}

/// SentencePiece's own scores are better than those from merges. But a vocabulary that was extended
/// or trained again leaves an old model behind.
void take_scores(const Source& file, Vocabulary& out, std::vector<Skipped>& skipped) {
  const Vocabulary own = with_file(file.name(), [&] { return read_sentencepiece(file, skipped); });
  const auto is_merged = [](const Token& token) { return token.kind == TokenKind::normal; };
  if (own.tokens.size() > out.tokens.size()) return;
  for (std::size_t id = 0; id < out.tokens.size(); ++id) {
    if (is_merged(out.tokens[id]) &&
        (id >= own.tokens.size() || own.tokens[id].text != out.tokens[id].text))
      return;
  }
  for (std::size_t id = 0; id < own.tokens.size(); ++id) {
    out.tokens[id].score = own.tokens[id].score;
    if (is_merged(out.tokens[id])) out.tokens[id].kind = own.tokens[id].kind;
  }
}

/// Several of Mistral's tokenizer.json were published with Llama 3's pattern.
void correct_to_tekken(const Folder& folder, const SettingsFile& settings, const SettingsFile& json,
                       Vocabulary& out) {
  if (out.splitter != splitter_named("llama-bpe") && out.splitter != splitter_named("dbrx")) return;
  if (!settings.flag_or(settings.root(), "fix_mistral_regex", false)) {
    if (!folder.open_if_there("tekken.json")) return;
    json.remark("pre_tokenizer",
                "its pattern is not Tekken's, which tekken.json calls for and GGUF gets");
  }
  out.splitter = splitter_named("tekken");
}

/// Some classes give the pieces other ids than SentencePiece does.
void arrange_for_class(const Source& file, const SettingsFile& settings, const ClassChoice& choice,
                       Vocabulary& out) {
  if (out.algorithm != Algorithm::unigram) return;
  const bool is_for_any_class = file_name_of(file) == "tokenizer.model" && !choice.is_foreign();
  if (choice.for_algorithm(out.algorithm) == nullptr && !is_for_any_class) refuse_class(choice);
  std::vector<Token>& tokens = out.tokens;
  if (choice.is("XLMRoberta")) {
    if (tokens.size() < 3 || tokens[0].kind != TokenKind::unknown || !tokens[1].is_added() ||
        !tokens[2].is_added())
      refuse_tokenizer("does not start with <unk>, <s> and </s>, as XLM-RoBERTa's must");
    std::rotate(tokens.begin(), tokens.begin() + 1, tokens.begin() + 3);
    tokens.insert(tokens.begin() + 1, Token{"<pad>", TokenKind::control, 0});
    out.add(tokens.size(), "<mask>", true).score = 0;
  } else if (choice.is("T5")) {
    const std::string_view first = "<extra_id_0>";
    if (std::ranges::any_of(tokens, [&](const Token& each) { return each.text.ends_with(first); }))
      return;
    for (auto left = settings.count_or(settings.root(), "extra_ids", 100); left > 0; --left)
      out.add(tokens.size(), fmt::format("<extra_id_{}>", left - 1), true).score = 0;
  }
}

Vocabulary read_vocab_and_merges(const Source& vocab, const Source& merges,
                                 const ClassChoice& choice) {
  const TokenizerClass* known = choice.for_algorithm(Algorithm::byte_level);
  if (known == nullptr) refuse_class(choice);
  Vocabulary out{.splitter = splitter_named(known->splitter),
                 .composes_characters = known->splitter.starts_with("qwen")};
  const JsonDocument json(read_text(vocab), "the vocabulary", ErrorCode::corrupt);
  for (const auto [text, id] : json.object(json.root(), "vocab"))
    out.at(json.count(id, text)) = {std::string(text), TokenKind::normal};
  with_file(merges.name(), [&] {
    const std::string text = read_utf8(merges);
    for (const std::string_view line : lines_of(text)) {
      if (!trimmed(line).empty() && !trimmed(line).starts_with("#version"))
        add_merge(std::string(trimmed(line)), out);
    }
    // A merge of other things than tokens means that the files are not of one tokenizer.
    const TokenIndex index(out.tokens);
    for (const std::string& merge : out.merges) {
      if (!index.find(with_replaced(merge, " ", "")))
        fail_damaged("the merge {} gives no token of vocab.json", quote(merge));
    }
  });
  return out;
}

/// Each line is a token, so an empty one takes an id too.
Vocabulary read_word_list(const Source& file, const ClassChoice& choice) {
  if (choice.is_foreign()) refuse_class(choice);
  Vocabulary out{.algorithm = Algorithm::word_piece, .lowers_case = true};
  const std::string text = read_utf8(file);
  if (trimmed(text).empty()) fail_damaged("the file lists no tokens");
  std::unordered_map<std::string_view, std::size_t> ids;
  for (std::string_view line : lines_of(text)) {
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    const std::size_t id = out.tokens.size();
    if (line.find_first_of(" \t") != std::string_view::npos) {
      fail(ErrorCode::corrupt,
           "line {} is {}, and each line must be one token, with no white space. Download or save "
           "the file again",
           id + 1, quote(line));
    }
    out.at(id) = line.empty() ? Token() : Token{std::string(line), TokenKind::normal};
    // Of a token that is listed twice, Transformers keeps the last.
    const auto [place, is_new] = ids.emplace(line, id);
    if (!is_new) out.tokens[std::exchange(place->second, id)] = {};
  }
  return out;
}

}  // namespace

void add_merge(std::string merge, Vocabulary& out) {
  if (gap_in(merge) >= merge.size() - 1 || merge.empty())
    fail_damaged("the merge {} is not two tokens", quote(merge));
  out.merges.push_back(std::move(merge));
}

Vocabulary read_vocabulary(const Folder& folder, const SettingsFile& settings,
                           const ClassChoice& choice, std::vector<Skipped>& skipped) {
  if (const File file = folder.open_if_there("tokenizer.json")) {
    return with_file(file->name(), [&] {
      const SettingsFile json(read_text(*file), "tokenizer.json", skipped);
      Vocabulary out = read_tokenizer_json(json);
      correct_to_tekken(folder, settings, json, out);
      if (out.algorithm == Algorithm::sentencepiece) {
        if (const File pieces = open_sentencepiece(folder)) take_scores(*pieces, out, skipped);
      }
      return out;
    });
  }
  if (const File file = folder.open_if_there("tekken.json")) {
    return with_file(file->name(), [&] {
      return read_tekken(SettingsFile(read_text(*file), "tekken.json", skipped));
    });
  }
  if (const File file = open_sentencepiece(folder)) {
    return with_file(file->name(), [&] {
      Vocabulary out = read_sentencepiece(*file, skipped);
      arrange_for_class(*file, settings, choice, out);
      return out;
    });
  }
  const File vocab = folder.open_if_there("vocab.json");
  const File merges = folder.open_if_there("merges.txt");
  if (vocab && merges)
    return with_file(vocab->name(), [&] { return read_vocab_and_merges(*vocab, *merges, choice); });
  if (const File file = folder.open_if_there("vocab.txt"))
    return with_file(file->name(), [&] { return read_word_list(*file, choice); });
  fail(ErrorCode::not_found,
       "GGUF needs the tokenizer. Put tokenizer.json, a SentencePiece model, tekken.json, "
       "vocab.txt, or vocab.json and merges.txt in the folder of the weights");
}

}  // namespace tensorkeep::tokenizers
