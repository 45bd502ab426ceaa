#include <algorithm>
#include <array>

#include "core/base/base64.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/tokenizers/readers.hpp"
#include "models/tokenizers/splitters.hpp"

namespace tensorkeep::tokenizers {
namespace {

struct StepKeys {
  Words types;
  /// Those that are read, and those that change only offsets or the spaces of decoded text.
  Words keys;
};

constexpr auto step_keys = std::to_array<StepKeys>({
    {"NFC NFD Lowercase StripAccents BertPreTokenizer WhitespaceSplit ByteFallback Fuse", "type"},
    {"Sequence", "type normalizers pretokenizers processors decoders"},
    {"BertNormalizer", "type clean_text handle_chinese_chars strip_accents lowercase"},
    {"Precompiled", "type precompiled_charsmap"},
    {"Prepend", "type prepend"},
    {"Replace", "type pattern content"},
    {"Strip", "type strip_left strip_right content start stop"},
    {"Metaspace", "type replacement str_rep prepend_scheme add_prefix_space split"},
    {"Split", "type pattern behavior invert"},
    {"Digits", "type individual_digits"},
    {"ByteLevel", "type add_prefix_space trim_offsets use_regex"},
    {"TemplateProcessing", "type single pair special_tokens"},
    {"BertProcessing RobertaProcessing", "type cls sep trim_offsets add_prefix_space"},
    {"WordPiece", "type prefix cleanup"},
});

struct Step {
  std::string_view type;
  Json settings;
  /// The key of the stage that it belongs to.
  std::string_view stage;
};

void add_steps(const SettingsFile& json, Json step, std::string_view stage, std::string_view list,
               std::vector<Step>& out) {
  const std::string_view type = json.text_or(step, "type");
  for (const StepKeys& known : step_keys) {
    if (known.types.contains(type)) json.check_keys(step, stage, known.keys);
  }
  if (const auto pattern = JsonDocument::find(step, "pattern"))
    json.check_keys(*pattern, fmt::format("{}.pattern", stage), "String Regex");
  if (type != "Sequence") return out.push_back({type, step, stage});
  for (const Json inner : json.array(json.field(step, list), list))
    add_steps(json, inner, stage, list, out);
}

std::vector<Step> steps_of(const SettingsFile& json, std::string_view stage, std::string_view list,
                           std::vector<Step> earlier = {}) {
  if (const auto whole = JsonDocument::find(json.root(), stage))
    add_steps(json, *whole, stage, list, earlier);
  return earlier;
}

/// Those that come before the model.
std::vector<Step> text_steps(const SettingsFile& json) {
  return steps_of(json, "pre_tokenizer", "pretokenizers",
                  steps_of(json, "normalizer", "normalizers"));
}

[[noreturn]] void refuse_step(const Step& step) {
  refuse_tokenizer(fmt::format("has the {} {} in a form or place that llama.cpp cannot follow",
                               step.stage, quote(step.type)));
}

class StepReader {
 public:
  StepReader(const SettingsFile& json, Vocabulary& out)
      : json_(json), out_(out), steps_(text_steps(json)) {}

  void run() {
    if (out_.algorithm == Algorithm::byte_level) {
      read_byte_level();
      check_decoder("ByteLevel");
    } else if (out_.algorithm == Algorithm::word_piece) {
      read_word_piece();
      check_decoder("WordPiece");
    } else {
      read_marked_spaces();
      check_decoder("Metaspace Replace ByteFallback Fuse Strip");
    }
    for (const Step& step : steps_of(json_, "post_processor", "processors")) read_frame(step);
  }

 private:
  bool flag(const Step& step, std::string_view key, bool absent) const {
    return json_.flag_or(step.settings, key, absent);
  }
  std::string_view text(const Step& step, std::string_view key) const {
    return json_.text_or(step.settings, key);
  }
  std::string_view pattern(const Step& step, std::string_view form) const {
    return json_.text_or(json_.field(step.settings, "pattern"), form);
  }
  void remark(const Step& step, std::string_view key, std::string reason) const {
    json_.remark(fmt::format("{}.{}", step.stage, key), std::move(reason));
  }
  bool ignores_merges() const {
    return json_.flag_or(json_.field(json_.root(), "model"), "ignore_merges", false);
  }

  void read_byte_level() {
    std::vector<std::string> patterns;
    for (const Step& step : steps_) {
      if (step.type == "NFC") {
        out_.composes_characters = true;
      } else if (step.type == "Digits" && flag(step, "individual_digits", false)) {
        patterns.emplace_back(digit_pattern);
      } else if (step.type == "Split" && isolates_matches(step)) {
        patterns.emplace_back(pattern(step, "Regex"));
      } else if (step.type == "ByteLevel" && &step == &steps_.back()) {
        if (flag(step, "add_prefix_space", false))
          refuse_tokenizer("is byte-level BPE with add_prefix_space");
        if (flag(step, "use_regex", true)) patterns.emplace_back(gpt2_pattern);
      } else {
        refuse_step(step);
      }
    }
    out_.splitter = &splitter_with(patterns, ignores_merges());
    if (out_.splitter->takes_whole_words != ignores_merges()) check_whole_words();
  }

  bool isolates_matches(const Step& step) const {
    if (!flag(step, "invert", false)) return text(step, "behavior") == "Isolated";
    // A pattern that ends so covers all text, so keeping only its matches splits the same way.
    return text(step, "behavior") == "Removed" && pattern(step, "Regex").ends_with(R"(|\s+)");
  }

  /// `ignore_merges` matters only to the tokens that no merges lead to.
  void check_whole_words() const {
    const Ids affected = unmergeable_tokens(out_);
    if (affected.empty()) return;
    json_.remark("model.ignore_merges",
                 fmt::format("llama.cpp does the opposite for this tokenizer, which changes how up "
                             "to {} words are split, such as {}",
                             with_commas(affected.size()), quote(out_.tokens[affected[0]].text)));
  }

  void read_word_piece() {
    bool splits_words = false;
    out_.strips_accents = false;
    for (const Step& step : steps_) {
      if (step.type == "BertNormalizer") {
        out_.lowers_case |= flag(step, "lowercase", true);
        const bool is_given = JsonDocument::find(step.settings, "strip_accents").has_value();
        out_.strips_accents =
            is_given ? std::optional(flag(step, "strip_accents", true)) : std::nullopt;
        if (!flag(step, "clean_text", true))
          remark(step, "clean_text", "llama.cpp always removes control characters");
        if (!flag(step, "handle_chinese_chars", true))
          remark(step, "handle_chinese_chars", "llama.cpp makes each Chinese character a word");
      } else if (step.type == "Lowercase") {
        out_.lowers_case = true;
      } else if (step.type == "StripAccents") {
        out_.strips_accents = true;
      } else if (step.type == "BertPreTokenizer") {
        splits_words = true;
      } else if (step.type != "NFD" ||
                 std::ranges::count(steps_, "StripAccents", &Step::type) == 0) {
        refuse_step(step);
      }
    }
    if (!splits_words) refuse_tokenizer("is WordPiece without BertPreTokenizer");
  }

  /// SentencePiece BPE and Unigram.
  void read_marked_spaces() {
    bool marks_spaces = false;
    for (const Step& step : steps_) {
      if (step.type == "Metaspace" && text(step, "replacement") == space_mark) {
        read_metaspace(step);
        marks_spaces = true;
      } else if (step.type == "Prepend" && text(step, "prepend") == space_mark) {
        out_.prefix = Prefix::every;
      } else if (step.type == "Replace" && text(step, "content") == space_mark &&
                 (pattern(step, "String") == " " || pattern(step, "Regex") == " ")) {
        marks_spaces = true;
      } else if (step.type == "Split" && marks_spaces && pattern(step, "String") == " " &&
                 !flag(step, "invert", false)) {
        continue;  // Gemma's, which comes when no space is left.
      } else if (out_.algorithm != Algorithm::unigram || !read_unigram_step(step)) {
        refuse_step(step);
      }
    }
    if (!marks_spaces) refuse_tokenizer("does not mark spaces as SentencePiece does");
    if (out_.algorithm == Algorithm::sentencepiece && ignores_merges()) check_whole_words();
  }

  void read_metaspace(const Step& step) {
    const std::string_view scheme = json_.text_or(step.settings, "prepend_scheme", "always");
    if (scheme != "always" && scheme != "first" && scheme != "never") refuse_step(step);
    if (scheme != "never" && flag(step, "add_prefix_space", true) && out_.prefix == Prefix::none)
      out_.prefix = scheme == "first" ? Prefix::first : Prefix::always;
    const auto spans_words = [](const Token& token) {
      return token.kind == TokenKind::normal && token.text.find(space_mark, 1) != std::string::npos;
    };
    if (flag(step, "split", true) && std::ranges::any_of(out_.tokens, spans_words))
      remark(step, "split", "llama.cpp also uses the tokens that have a space within them");
  }

  bool read_unigram_step(const Step& step) {
    if (step.type == "Precompiled") {
      auto bytes = from_base64(text(step, "precompiled_charsmap"));
      if (!bytes) json_.reject("precompiled_charsmap", "Base64");
      out_.character_map = std::move(*bytes);
    } else if (step.type == "WhitespaceSplit" ||
               (step.type == "Replace" && pattern(step, "Regex") == " {2,}" &&
                (text(step, "content") == " " || text(step, "content") == space_mark))) {
      out_.merges_spaces = true;
    } else if (step.type == "NFC") {
      out_.composes_characters = true;
    } else {
      // Where llama.cpp merges spaces, it strips them too.
      return step.type == "Strip" && std::ranges::any_of(steps_, [&](const Step& other) {
               return other.type == "WhitespaceSplit" ||
                      (other.type == "Replace" && pattern(other, "Regex") == " {2,}");
             });
    }
    return true;
  }

  void check_decoder(Words usual) const {
    for (const Step& step : steps_of(json_, "decoder", "decoders")) {
      const bool is_usual = usual.contains(step.type) &&
                            (step.type != "Replace" || (pattern(step, "String") == space_mark &&
                                                        text(step, "content") == " "));
      if (!is_usual)
        json_.remark("decoder", fmt::format("llama.cpp decodes without {}", quote(step.type)));
    }
  }

  void read_frame(const Step& step) {
    if (step.type == "ByteLevel") return;
    if (out_.frame) refuse_step(step);
    if (step.type == "TemplateProcessing") {
      const std::vector<Ids> single = read_template(step, "single");
      if (single.size() != 2) refuse_step(step);
      out_.frame = {single[0], single[1]};
      if (const std::vector<Ids> pair = read_template(step, "pair"); pair.size() == 3)
        out_.frame->between = pair[1];
    } else if (step.type == "BertProcessing" || step.type == "RobertaProcessing") {
      const std::uint64_t last = id_in_pair(step, "sep");
      out_.frame = {{id_in_pair(step, "cls")}, {last}, Ids(step.type[0] == 'R' ? 2 : 1, last)};
    } else {
      refuse_step(step);
    }
  }

  std::uint64_t id_in_pair(const Step& step, std::string_view key) const {
    const auto pair = json_.array(json_.field(step.settings, key), key);
    if (pair.size() != 2) json_.reject(key, "a token and its id");
    return json_.count(pair.at(1).value(), key);
  }

  /// The tokens before, between and after the texts.
  std::vector<Ids> read_template(const Step& step, std::string_view key) const {
    const std::string path = fmt::format("{}.{}", step.stage, key);
    std::vector<Ids> runs(1);
    for (const Json item : json_.array(json_.field(step.settings, key), key)) {
      json_.check_keys(item, path, "SpecialToken Sequence");
      const auto special = JsonDocument::find(item, "SpecialToken");
      json_.check_keys(special ? *special : json_.field(item, "Sequence"), path, "id type_id");
      if (!special) {
        runs.emplace_back();
        continue;
      }
      const Json entry =
          json_.field(json_.field(step.settings, "special_tokens"), json_.text_or(*special, "id"));
      json_.check_keys(entry, "post_processor.special_tokens", "id ids tokens");
      for (const Json id : json_.array(json_.field(entry, "ids"), "ids"))
        runs.back().push_back(json_.count(id, "ids"));
    }
    return runs;
  }

  const SettingsFile& json_;
  Vocabulary& out_;
  std::vector<Step> steps_;
};

}  // namespace

bool is_byte_level(const SettingsFile& json) {
  return std::ranges::count(text_steps(json), "ByteLevel", &Step::type) > 0;
}

void read_steps(const SettingsFile& json, Vocabulary& out) { StepReader(json, out).run(); }

}  // namespace tensorkeep::tokenizers
