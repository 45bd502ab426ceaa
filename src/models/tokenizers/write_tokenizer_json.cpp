#include "models/tokenizers/write_tokenizer_json.hpp"

#include <fmt/format.h>

#include "core/base/base64.hpp"
#include "core/base/text.hpp"
#include "models/config/editable_json.hpp"
#include "models/tokenizers/splitters.hpp"

namespace tensorkeep::tokenizers {
namespace {

struct Stages {
  EditableJson normalizers = EditableJson::array();
  EditableJson pre_tokenizers = EditableJson::array();
  EditableJson decoders = EditableJson::array();
  /// Without its vocabulary and merges.
  EditableJson model;
};

EditableJson plain_step(const char* type) { return EditableJson::object({{"type", type}}); }

EditableJson replace_step(std::string_view old, std::string_view fresh) {
  return {{"type", "Replace"}, {"pattern", {{"String", old}}}, {"content", fresh}};
}

EditableJson metaspace_step(Prefix prefix, bool splits) {
  const char* scheme = prefix == Prefix::none    ? "never"
                       : prefix == Prefix::first ? "first"
                                                 : "always";
  return {{"type", "Metaspace"},
          {"replacement", space_mark},
          {"prepend_scheme", scheme},
          {"split", splits}};
}

EditableJson stage_of(const EditableJson& steps, const char* list) {
  if (steps.size() < 2) return steps.empty() ? EditableJson() : steps[0];
  return {{"type", "Sequence"}, {list, steps}};
}

void describe_byte_level(const Splitter& splitter, Stages& out) {
  EditableJson bytes = {{"type", "ByteLevel"},
                        {"add_prefix_space", false},
                        {"trim_offsets", false},
                        {"use_regex", false}};
  std::string_view last;
  for (const std::string_view pattern : splitter.patterns) {
    if (pattern.empty()) break;
    last = pattern;
    out.pre_tokenizers.push_back({{"type", "Split"},
                                  {"pattern", {{"Regex", pattern}}},
                                  {"behavior", "Isolated"},
                                  {"invert", false}});
  }
  if (last == gpt2_pattern) {
    out.pre_tokenizers.erase(out.pre_tokenizers.size() - 1);
    bytes["use_regex"] = true;
  }
  out.pre_tokenizers.push_back(bytes);
  out.decoders.push_back(bytes);
  out.model = {{"type", "BPE"}, {"ignore_merges", splitter.takes_whole_words}};
}

void describe_sentencepiece(Prefix prefix, const EditableJson& unknown, Stages& out) {
  if (prefix == Prefix::every)
    out.normalizers.push_back({{"type", "Prepend"}, {"prepend", space_mark}});
  if (prefix == Prefix::every || prefix == Prefix::none) {
    out.normalizers.push_back(replace_step(" ", space_mark));
  } else {
    out.pre_tokenizers.push_back(metaspace_step(prefix, false));
  }
  out.decoders = {replace_step(space_mark, " "), plain_step("ByteFallback"), plain_step("Fuse")};
  if (prefix != Prefix::none)
    out.decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  out.model = {
      {"type", "BPE"}, {"unk_token", unknown}, {"fuse_unk", true}, {"byte_fallback", true}};
}

void describe_word_piece(const Vocabulary& vocabulary, const EditableJson& unknown, Stages& out) {
  out.normalizers.push_back(
      {{"type", "BertNormalizer"},
       {"clean_text", true},
       {"handle_chinese_chars", true},
       {"strip_accents", vocabulary.strips_accents.value_or(vocabulary.lowers_case)},
       {"lowercase", vocabulary.lowers_case}});
  out.pre_tokenizers.push_back(plain_step("BertPreTokenizer"));
  out.decoders.push_back(
      {{"type", "WordPiece"}, {"prefix", vocabulary.continuation}, {"cleanup", true}});
  out.model = {{"type", "WordPiece"},
               {"unk_token", unknown},
               {"continuing_subword_prefix", vocabulary.continuation},
               {"max_input_chars_per_word", 100}};
}

void describe_unigram(const Vocabulary& vocabulary, std::uint64_t unknown, Stages& out) {
  if (!vocabulary.character_map.empty()) {
    out.normalizers.push_back(
        {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(vocabulary.character_map)}});
  }
  if (vocabulary.merges_spaces) out.pre_tokenizers.push_back(plain_step("WhitespaceSplit"));
  // llama.cpp marks every word when it merges spaces.
  const EditableJson marks = vocabulary.merges_spaces ? metaspace_step(Prefix::always, true)
                                                      : metaspace_step(vocabulary.prefix, false);
  out.pre_tokenizers.push_back(marks);
  out.decoders.push_back(marks);
  out.model = {{"type", "Unigram"}, {"unk_id", unknown}, {"byte_fallback", false}};
}

Stages stages_of(const Vocabulary& vocabulary, const Roles& roles) {
  Stages out;
  if (vocabulary.composes_characters) out.normalizers.push_back(plain_step("NFC"));
  EditableJson unknown;
  if (roles.contains("unk")) unknown = vocabulary.tokens[roles.at("unk")].text;
  switch (vocabulary.algorithm) {
    case Algorithm::byte_level:
      describe_byte_level(*vocabulary.splitter, out);
      break;
    case Algorithm::sentencepiece:
      describe_sentencepiece(vocabulary.prefix, unknown, out);
      break;
    case Algorithm::word_piece:
      describe_word_piece(vocabulary, unknown, out);
      break;
    case Algorithm::unigram:
      describe_unigram(vocabulary, roles.at("unk"), out);
      break;
  }
  return out;
}

EditableJson post_processor_of(const Vocabulary& vocabulary) {
  const Frame& frame = *vocabulary.frame;
  EditableJson specials = EditableJson::object();
  const auto add_tokens = [&](EditableJson& items, const Ids& ids, int type) {
    for (const std::uint64_t id : ids) {
      const std::string& text = vocabulary.tokens[id].text;
      specials[text] = {{"id", text},
                        {"ids", EditableJson::array({id})},
                        {"tokens", EditableJson::array({text})}};
      items.push_back({{"SpecialToken", {{"id", text}, {"type_id", type}}}});
    }
  };
  // Only BERT's embedding has a row for a second type of text.
  const int second = vocabulary.algorithm == Algorithm::word_piece ? 1 : 0;
  EditableJson single = EditableJson::array();
  add_tokens(single, frame.opening, 0);
  single.push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
  EditableJson pair = single;
  add_tokens(single, frame.closing, 0);
  add_tokens(pair, frame.between, 0);
  pair.push_back({{"Sequence", {{"id", "B"}, {"type_id", second}}}});
  add_tokens(pair, frame.closing, second);
  return {{"type", "TemplateProcessing"},
          {"single", single},
          {"pair", pair},
          {"special_tokens", specials}};
}

EditableJson added_tokens_of(const Vocabulary& vocabulary) {
  EditableJson added = EditableJson::array();
  for (std::size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    const Token& token = vocabulary.tokens[id];
    if (!token.is_added()) continue;
    added.push_back({{"id", id},
                     {"content", token.text},
                     {"single_word", false},
                     {"lstrip", token.strips_left},
                     {"rstrip", token.strips_right},
                     {"normalized", false},
                     {"special", token.kind != TokenKind::user_defined}});
  }
  return added;
}

/// The added tokens are listed here too, as only that keeps their ids where there are gaps.
void append_tokens(const Vocabulary& vocabulary, std::string& out) {
  const bool has_scores = vocabulary.algorithm == Algorithm::unigram;
  out += has_scores ? R"(,"vocab":[)" : R"(,"vocab":{)";
  for (std::size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    const Token& token = vocabulary.tokens[id];
    out += id == 0 ? "\n" : ",\n";
    if (has_scores) out += '[';
    append_json_string(out, token.text);
    out +=
        has_scores ? fmt::format(",{}]", static_cast<double>(token.score)) : fmt::format(":{}", id);
  }
  out += has_scores ? ']' : '}';
}

void append_merges(const Vocabulary& vocabulary, std::string& out) {
  out += R"(,"merges":[)";
  for (const std::string& merge : vocabulary.merges) {
    out += &merge == vocabulary.merges.data() ? "\n[" : ",\n[";
    append_json_string(out, std::string_view(merge).substr(0, gap_in(merge)));
    out += ',';
    append_json_string(out, std::string_view(merge).substr(gap_in(merge) + 1));
    out += ']';
  }
  out += ']';
}

}  // namespace

std::string tokenizer_json_text(const Vocabulary& vocabulary, const Roles& roles) {
  const Stages stages = stages_of(vocabulary, roles);
  std::string text = json_text({{"version", "1.0"},
                                {"truncation", nullptr},
                                {"padding", nullptr},
                                {"added_tokens", added_tokens_of(vocabulary)},
                                {"normalizer", stage_of(stages.normalizers, "normalizers")},
                                {"pre_tokenizer", stage_of(stages.pre_tokenizers, "pretokenizers")},
                                {"post_processor", post_processor_of(vocabulary)},
                                {"decoder", stage_of(stages.decoders, "decoders")},
                                {"model", stages.model}});
  // The long lists go straight into the model's object, as a tree of them would be far larger.
  text.resize(text.size() - 2);
  append_tokens(vocabulary, text);
  if (stages.model["type"] == "BPE") append_merges(vocabulary, text);
  return text += "}}\n";
}

}  // namespace tensorkeep::tokenizers
