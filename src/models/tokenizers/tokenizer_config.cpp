#include "models/tokenizers/tokenizer_config.hpp"

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/tokenizers/generation.hpp"
#include "models/tokenizers/readers.hpp"
#include "models/tokenizers/splitters.hpp"

namespace tensorkeep::tokenizers {
namespace {

constexpr Words role_names = "bos eos unk pad sep cls mask";
constexpr Words token_lists =
    "additional_special_tokens extra_special_tokens model_specific_special_tokens";
constexpr Words applied_settings =
    "tokenizer_class added_tokens_decoder chat_template add_bos_token add_eos_token "
    "add_prefix_space legacy do_lower_case strip_accents tokenize_chinese_chars do_basic_tokenize "
    "extra_ids clean_up_tokenization_spaces fix_mistral_regex split_special_tokens";
// Where the files were and what they show, how batches are shaped, and what only Transformers' own
// code uses.
constexpr Words harmless_settings =
    "name_or_path _name_or_path special_tokens_map_file tokenizer_file vocab_file merges_file "
    "full_tokenizer_file is_local local_files_only _commit_hash _from_auto backend fast use_fast "
    "from_slow unk_id vocab_size model_max_length max_len max_length stride padding_side "
    "truncation_side "
    "truncation truncation_strategy pad_to_multiple_of pad_token_type_id model_input_names "
    "return_token_type_ids processor_class errors trim_offsets use_default_system_prompt "
    "spaces_between_special_tokens response_schema response_template";

bool names_a_token(std::string_view key, Json value) {
  return key.ends_with("_token") && (value.is_string() || value.is_object());
}

void check_setting_keys(const SettingsFile& settings, const Splitter* splitter) {
  for (const auto [key, value] : settings.object(settings.root(), "")) {
    if (is_unset(value) || applied_settings.contains(key) || harmless_settings.contains(key) ||
        token_lists.contains(key) || names_a_token(key, value))
      continue;
    if (key == "auto_map") {
      settings.remark(key, "the tokenizer's own code is not run, and only its files are read");
    } else if (key == "pretokenize_regex") {
      if (splitter == nullptr || settings.text(value, key) != splitter->patterns[0])
        settings.remark(key, "this is not the tokenizer's own pattern, which GGUF gets");
    } else if (key != "remove_space" || simdjson::minify(value) != "false") {
      settings.remark_unknown(key);
    }
  }
  if (settings.flag_or(settings.root(), "split_special_tokens", false)) {
    settings.remark("split_special_tokens",
                    "llama.cpp's caller decides whether special tokens in a text are split");
  }
}

void read_added_tokens(const Folder& folder, const SettingsFile& settings, Vocabulary& vocabulary,
                       std::vector<Skipped>& skipped) {
  const auto older = SettingsFile::in(folder, "added_tokens.json", skipped);
  for (const auto [text, id] : older->object(older->root(), "")) {
    if (vocabulary.at(older->count(id, text)).text.empty())
      vocabulary.add(older->count(id, text), text, false);
  }
  const auto added = JsonDocument::find(settings.root(), "added_tokens_decoder");
  if (!added) return;
  for (const auto [key, entry] : settings.object(*added, "added_tokens_decoder")) {
    const auto id = parse_count(key);
    if (!id) settings.reject("added_tokens_decoder", "keyed by ids");
    read_added_token(settings, "added_tokens_decoder", *id, entry, vocabulary);
  }
}

/// A class builds its steps from these settings. The generic class follows tokenizer.json alone.
void apply_class_settings(const SettingsFile& settings, const ClassChoice& choice,
                          Vocabulary& vocabulary) {
  if (vocabulary.is_from_tokenizer_json &&
      (!choice.builds_steps() || choice.for_algorithm(vocabulary.algorithm) == nullptr))
    return;
  const auto given = [&](std::string_view key) {
    const auto value = JsonDocument::find(settings.root(), key);
    return value ? std::optional(settings.flag(*value, key)) : std::nullopt;
  };
  const std::optional<bool> adds_space = given("add_prefix_space");
  if (vocabulary.algorithm == Algorithm::word_piece) {
    vocabulary.lowers_case = given("do_lower_case").value_or(vocabulary.lowers_case);
    if (given("strip_accents")) vocabulary.strips_accents = given("strip_accents");
    if (given("tokenize_chinese_chars") == false)
      settings.remark("tokenize_chinese_chars", "llama.cpp makes each Chinese character a word");
    if (given("do_basic_tokenize") == false)
      settings.remark("do_basic_tokenize", "llama.cpp always splits text at punctuation");
  } else if (vocabulary.algorithm == Algorithm::byte_level) {
    if (adds_space == true)
      settings.remark("add_prefix_space", "llama.cpp puts no space before byte-level text");
  } else if (!choice.is("Gemma") && !choice.is("T5")) {
    if (adds_space == false) vocabulary.prefix = Prefix::none;
    if (adds_space == true && vocabulary.prefix == Prefix::none) vocabulary.prefix = Prefix::every;
    if (choice.is("Llama") && given("legacy") == false && vocabulary.prefix != Prefix::none)
      vocabulary.prefix = Prefix::first;
  }
}

class SpecialTokenFinder {
 public:
  SpecialTokenFinder(const SettingsFile& settings, const ClassChoice& choice,
                     Vocabulary& vocabulary)
      : settings_(settings),
        class_(choice.for_algorithm(vocabulary.algorithm)),
        vocabulary_(vocabulary),
        index_(vocabulary.tokens) {}

  Roles run(const SettingsFile& map, const JsonDocument& config,
            const std::vector<Skipped>& skipped) {
    for (const Skipped& entry : skipped) reported_.insert(entry.name);
    for (const auto [key, value] : map.object(map.root(), "")) {
      if (!is_unset(value) && !token_lists.contains(key) && !names_a_token(key, value))
        map.remark_unknown(key);
    }
    // Transformers reads the map only for tokenizers that were saved before this key existed.
    const bool is_map_newer = !JsonDocument::find(settings_.root(), "added_tokens_decoder");
    read_named(is_map_newer ? map : settings_);
    read_named(is_map_newer ? settings_ : map);
    role_names.each([&](std::string_view role) { fill_in(std::string(role), config); });
    settle_frame();
    return std::move(roles_);
  }

 private:
  void mark(std::uint64_t id) {
    Token& token = vocabulary_.tokens[id];
    if (token.kind == TokenKind::normal) token.kind = TokenKind::control;
  }

  std::optional<std::uint64_t> read_token(const SettingsFile& json, std::string_view key,
                                          Json value) {
    if (value.is_null()) return std::nullopt;
    if (!value.is_string())
      json.check_keys(value, key, "content special lstrip rstrip single_word normalized __type");
    const std::string_view text =
        value.is_string() ? json.text(value, key) : json.text_or(value, "content");
    const auto id = index_.find(text);
    if (!id) {
      if (!text.empty() && reported_.emplace(text).second)
        json.remark(key, fmt::format("the model has no token {}", quote(text)));
      return id;
    }
    Token& token = vocabulary_.tokens[*id];
    if (!token.is_added()) {
      token.strips_left = json.flag_or(value, "lstrip", false);
      token.strips_right = json.flag_or(value, "rstrip", false);
      token.is_single_word = json.flag_or(value, "single_word", false);
    }
    mark(*id);
    return id;
  }

  void read_named(const SettingsFile& json) {
    for (const auto [key, value] : json.object(json.root(), "")) {
      if (names_a_token(key, value)) {
        const auto id = read_token(json, key, value);
        if (id) roles_.emplace(key.substr(0, key.rfind('_')), *id);
      } else if (token_lists.contains(key) && value.is_object()) {
        for (const auto [name, each] : json.object(value, key)) read_token(json, key, each);
      } else if (token_lists.contains(key) && !value.is_null()) {
        for (const Json each : json.array(value, key)) read_token(json, key, each);
      }
    }
  }

  std::optional<std::uint64_t> unnamed_token(const std::string& role, const JsonDocument& config) {
    const Ids in_config = ids_at(config, role + "_token_id", vocabulary_);
    Json given;
    const bool is_refused =
        settings_.root()[role + "_token"].get(given) == simdjson::SUCCESS && given.is_null();
    if (class_ != nullptr && !is_refused) {
      if (const auto id = index_.find(class_->default_token(role))) return id;
    }
    // A config often keeps its class's default ids, which are ordinary text in another vocabulary.
    for (const std::uint64_t id : in_config) {
      const Token& token = vocabulary_.tokens[id];
      if (token.is_added() || (token.kind == TokenKind::normal && token.text.size() > 2 &&
                               token.text.starts_with('<') && token.text.ends_with('>')))
        return id;
    }
    return std::nullopt;
  }

  void fill_in(const std::string& role, const JsonDocument& config) {
    if (const auto id = unnamed_token(role, config); id && roles_.emplace(role, *id).second)
      mark(*id);
  }

  Ids tokens_for(std::string_view role) const {
    const auto found = roles_.find(role);
    if (found != roles_.end()) return {found->second};
    if (role.empty()) return {};
    fail(ErrorCode::corrupt,
         "the tokenizer adds a {0} token that it does not have. Check {0}_token in "
         "tokenizer_config.json",
         role);
  }

  /// One end of a text, for a tokenizer with no tokenizer.json.
  Ids end_by_settings(const char* role, std::string_view usual) const {
    const bool is_added =
        settings_.flag_or(settings_.root(), fmt::format("add_{}_token", role), !usual.empty());
    return is_added ? tokens_for(usual.empty() ? role : usual) : Ids();
  }

  void settle_frame() {
    std::optional<Frame>& frame = vocabulary_.frame;
    const bool is_sentencepiece = vocabulary_.algorithm == Algorithm::sentencepiece;
    const std::string_view opening = class_ != nullptr  ? class_->opening
                                     : is_sentencepiece ? "bos"
                                                        : "";
    const std::string_view closing = class_ != nullptr ? class_->closing : "";
    // The classes that close a text do so whatever their tokenizer.json says.
    if (!frame && (!vocabulary_.is_from_tokenizer_json || !closing.empty())) {
      frame = {end_by_settings("bos", opening), end_by_settings("eos", closing)};
      frame->between = frame->closing;
      if (class_ != nullptr && class_->doubles_separator && !frame->closing.empty())
        frame->between.push_back(frame->closing[0]);
    }
    if (!frame) frame.emplace();
    for (const Ids* ids : {&frame->opening, &frame->closing, &frame->between}) {
      for (const std::uint64_t id : *ids) {
        if (id >= vocabulary_.tokens.size() || vocabulary_.tokens[id].text.empty())
          fail_damaged("the tokenizer adds the id {} to every text, and has no such token", id);
        mark(id);
      }
    }
    check_overruled("add_bos_token", frame->opening);
    check_overruled("add_eos_token", frame->closing);
  }

  void check_overruled(const char* key, const Ids& added) const {
    if (settings_.flag_or(settings_.root(), key, !added.empty()) == added.empty()) {
      settings_.remark(
          key, fmt::format("the post-processor in tokenizer.json decides, as in Transformers 5, "
                           "and adds {} token. --metadata tokenizer.ggml.{}={} overrides that",
                           added.empty() ? "no" : "the", key, added.empty()));
    }
  }

  const SettingsFile& settings_;
  const TokenizerClass* class_;
  Vocabulary& vocabulary_;
  TokenIndex index_;
  Roles roles_;
  /// The missing tokens that the report names already.
  std::set<std::string> reported_;
};

}  // namespace

void apply_settings(const Folder& folder, const SettingsFile& settings, const ClassChoice& choice,
                    Vocabulary& vocabulary, std::vector<Skipped>& skipped) {
  check_setting_keys(settings, vocabulary.splitter);
  read_added_tokens(folder, settings, vocabulary, skipped);
  apply_class_settings(settings, choice, vocabulary);
}

Roles find_special_tokens(const Folder& folder, const SettingsFile& settings,
                          const JsonDocument& config, const ClassChoice& choice,
                          Vocabulary& vocabulary, std::vector<Skipped>& skipped) {
  const auto map = SettingsFile::in(folder, "special_tokens_map.json", skipped);
  return SpecialTokenFinder(settings, choice, vocabulary).run(*map, config, skipped);
}

}  // namespace tensorkeep::tokenizers
