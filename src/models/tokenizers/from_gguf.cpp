#include "models/tokenizers/from_gguf.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/tokenizers/chat_templates.hpp"
#include "models/tokenizers/generation.hpp"
#include "models/tokenizers/quirks.hpp"
#include "models/tokenizers/readers.hpp"
#include "models/tokenizers/splitters.hpp"
#include "models/tokenizers/write_tokenizer_json.hpp"

namespace tensorkeep::tokenizers {
namespace {

// The model's own setting, and the roles for filling in code, which Transformers does not have.
// Their tokens are carried like any others.
constexpr Words harmless_gguf_keys =
    "token_type_count fim_pre_token_id fim_suf_token_id fim_mid_token_id fim_pad_token_id "
    "fim_rep_token_id fim_sep_token_id prefix_token_id suffix_token_id middle_token_id";

/// Reads a vocabulary as llama.cpp does, with its defaults.
class GgufVocabularyReader {
 public:
  GgufVocabularyReader(GgufFields& fields, std::vector<Skipped>& skipped)
      : fields_(fields), skipped_(skipped) {}

  void run(const std::string& model) {
    read_tokens();
    const std::optional<std::string> splitter = fields_.text(ggml_key("pre"));
    if (model == "gemma4" || (model == "gpt2" && splitter == "gemma4")) {
      read_gemma4();
    } else if (model == "gpt2") {
      read_byte_level(splitter.value_or("default"));
    } else if (model == "llama") {
      read_sentencepiece_bpe();
    } else if (model == "bert") {
      read_word_pieces();
    } else if (model == "t5") {
      read_unigram_pieces();
    } else {
      fail(ErrorCode::unsupported,
           "the tokenizer is of the kind {}. Only gpt2, llama, gemma4, bert and t5 can be written "
           "for Transformers",
           quote(model));
    }
    vocabulary.composes_characters = flag("normalizer.nfc", false);
    strip_as_phi3();
  }

  /// Empty if the key is absent, or is no token's id, as llama.cpp then ignores it.
  std::optional<std::uint64_t> id_at(std::string_view name) {
    const auto number = fields_.number(ggml_key(name));
    if (!number) return std::nullopt;
    if (*number >= 0 && *number < static_cast<double>(vocabulary.tokens.size()))
      return static_cast<std::uint64_t>(*number);
    skipped_.push_back({ggml_key(name), "no token has this id"});
    return std::nullopt;
  }

  Vocabulary vocabulary;
  Roles roles;

 private:
  bool flag(std::string_view name, bool absent) {
    return fields_.flag(ggml_key(name)).value_or(absent);
  }

  std::vector<double> number_for_each(std::string_view name, std::size_t count, double absent) {
    std::vector<double> numbers = fields_.numbers(ggml_key(name));
    if (!numbers.empty() && numbers.size() < count)
      fail_damaged("{} has {} entries for {} tokens", ggml_key(name), numbers.size(), count);
    numbers.resize(count, absent);
    return numbers;
  }

  void read_tokens() {
    std::vector<std::string> texts = fields_.texts(ggml_key("tokens"));
    if (texts.empty()) fail_damaged("the tokenizer has no {}", ggml_key("tokens"));
    const std::vector<double> kinds = number_for_each("token_type", texts.size(), 1);
    const std::vector<double> scores = number_for_each("scores", texts.size(), 0);
    std::size_t used = 0;
    vocabulary.at(texts.size() - 1);
    for (std::size_t id = 0; id < texts.size(); ++id) {
      Token& token = vocabulary.tokens[id];
      if (std::isnan(scores[id])) fail_damaged("the score of token {} is NaN", id);
      if (!is_utf8(texts[id])) {
        skipped_.push_back({fmt::format("token {}", id), "tokenizer.json holds only UTF-8"});
        texts[id].clear();
      }
      token.text = padding_text(id);
      if (texts[id].empty() || texts[id] == token.text) continue;
      const bool is_known = kinds[id] >= 1 && kinds[id] <= 6;
      token = {std::move(texts[id]),
               is_known ? static_cast<TokenKind>(static_cast<int>(kinds[id])) : TokenKind::normal,
               static_cast<float>(std::clamp(scores[id], -1e30, 1e30))};
      used = id + 1;
    }
    for (const auto& [role, key] : role_keys) {
      if (const auto id = id_at(key)) {
        roles.emplace(role, *id);
        used = std::max<std::uint64_t>(used, *id + 1);
      }
    }
    // The rows after the last token are the embedding's padding.
    vocabulary.tokens.resize(used);
    TokenIndex(vocabulary.tokens).check_unique();
  }

  /// llama.cpp's default for a role that the file does not give.
  void assume(const char* role, std::uint64_t id) {
    if (id < vocabulary.tokens.size() && vocabulary.tokens[id].is_added()) roles.emplace(role, id);
  }

  Ids required(const char* role) const {
    if (!roles.contains(role)) fail_damaged("the tokenizer needs a {} token, and has none", role);
    return {roles.at(role)};
  }

  void read_frame(bool opens, bool closes) {
    Frame& frame = vocabulary.frame.emplace();
    if (flag("add_bos_token", opens)) frame.opening = required("bos");
    if (flag("add_eos_token", closes)) frame.closing = required("eos");
    frame.between = frame.closing.empty() ? frame.opening : frame.closing;
    // Files from before this key have a separator only for RoBERTa's way with pairs.
    const bool is_roberta = !frame.opening.empty() && !frame.closing.empty();
    if (flag("add_sep_token", is_roberta) && roles.contains("sep"))
      frame.between.push_back(roles["sep"]);
  }

  /// llama.cpp passes over a merge that is not of tokens, and Transformers refuses it.
  void read_merges() {
    for (std::string& merge : fields_.texts(ggml_key("merges")))
      add_merge(std::move(merge), vocabulary);
    if (vocabulary.merges.empty()) fail_damaged("the tokenizer has no {}", ggml_key("merges"));
    const TokenIndex index(vocabulary.tokens);
    const auto dropped = std::erase_if(vocabulary.merges, [&](const std::string& merge) {
      const std::string_view left = std::string_view(merge).substr(0, gap_in(merge));
      const std::string_view right = std::string_view(merge).substr(left.size() + 1);
      return !index.find(left) || !index.find(right) || !index.find(std::string(left) += right);
    });
    if (dropped > 0) {
      skipped_.push_back({ggml_key("merges"), fmt::format("{} of them do not join two tokens into "
                                                          "a third",
                                                          with_commas(dropped))});
    }
  }

  void read_prefix(bool absent) {
    vocabulary.prefix = flag("add_space_prefix", absent) ? Prefix::every : Prefix::none;
    const auto scheme = fields_.text(ggml_key("metaspace.prepend_scheme"));
    if (vocabulary.prefix == Prefix::every && scheme == "first") vocabulary.prefix = Prefix::first;
    if (vocabulary.prefix == Prefix::every && scheme == "always")
      vocabulary.prefix = Prefix::always;
  }

  void read_byte_level(const std::string& name) {
    vocabulary.splitter = splitter_named(name);
    if (vocabulary.splitter == nullptr) {
      fail(ErrorCode::unsupported,
           "tokenizer.ggml.pre is {}, and how that splits text is not known. Convert without "
           "--layout transformers to get only the tensors",
           quote(name));
    }
    if (name == "default") {
      skipped_.push_back({ggml_key("pre"),
                          "the file names no pre-tokenizer, so text is split as llama.cpp does by "
                          "default, which may not be the model's way"});
    }
    read_merges();
    read_frame(vocabulary.splitter->opens_text, false);
    flag("add_space_prefix", false);  // llama.cpp does not apply it to BPE.
  }

  void read_gemma4() {
    vocabulary.algorithm = Algorithm::sentencepiece;
    read_merges();
    read_frame(true, false);
    vocabulary.frame->opening = required("bos");  // llama.cpp adds it whatever the file says.
    flag("add_space_prefix", false);
    for (Token& token : vocabulary.tokens) {
      if (token.is_added() && gemma4_visible_tokens.contains(token.text))
        token.kind = TokenKind::control;
    }
  }

  void read_sentencepiece_bpe() {
    vocabulary.algorithm = Algorithm::sentencepiece;
    assume("unk", 0);
    assume("bos", 1);
    assume("eos", 2);
    fields_.texts(ggml_key("merges"));  // llama.cpp goes by the scores, even if there are merges.
    vocabulary.merges = merges_by_score(vocabulary.tokens);
    read_prefix(true);
    read_frame(true, false);
  }

  void read_unigram_pieces() {
    vocabulary.algorithm = Algorithm::unigram;
    assume("pad", 0);
    assume("eos", 1);
    assume("unk", 2);
    required("unk");
    read_prefix(false);
    vocabulary.merges_spaces = flag("remove_extra_whitespaces", false);
    vocabulary.character_map = fields_.bytes(ggml_key("precompiled_charsmap"));
    read_frame(false, true);
  }

  void read_word_pieces() {
    vocabulary.algorithm = Algorithm::word_piece;
    vocabulary.lowers_case = flag("normalizer.lowercase", true);
    vocabulary.strips_accents = fields_.flag(ggml_key("normalizer.strip_accents"));
    // llama.cpp calls the cls token bos, and puts it and sep around a text whatever the keys say.
    if (roles.contains("bos")) roles["cls"] = roles["bos"];
    roles.erase("bos");
    roles.erase("eos");
    for (const char* key : {"add_bos_token", "add_eos_token", "add_sep_token"}) flag(key, false);
    assume("pad", 0);
    assume("unk", 100);
    assume("cls", 101);
    assume("sep", 102);
    assume("mask", 103);
    required("unk");
    vocabulary.frame = {required("cls"), required("sep"), required("sep")};
    for (const auto& [role, id] : roles) {
      if (!vocabulary.tokens[id].is_added()) vocabulary.tokens[id].kind = TokenKind::control;
    }
    for (Token& token : vocabulary.tokens) {
      // llama.cpp's converter once left tokens such as [unused0] as they were.
      const bool is_bracketed =
          token.text.size() > 2 && token.text.starts_with('[') && token.text.ends_with(']');
      if (token.text.starts_with(space_mark) && token.text != space_mark) {
        token.text.erase(0, space_mark.size());
      } else if (!token.is_added() && !is_bracketed) {
        token.text.insert(0, vocabulary.continuation);
      }
    }
    TokenIndex(vocabulary.tokens).check_unique();
  }

  void strip_as_phi3() {
    if (!phi3_names.has_part_of(lower_case(fields_.text("general.name").value_or("")))) return;
    for (Token& token : vocabulary.tokens)
      token.strips_right = token.is_added() && !phi3_unstripped.contains(token.text);
  }

  GgufFields& fields_;
  std::vector<Skipped>& skipped_;
};

EditableJson tokenizer_config_of(const Vocabulary& vocabulary, const Roles& roles,
                                 GgufFields& fields) {
  // This class follows tokenizer.json, where a model's own class would build the steps anew.
  EditableJson settings = EditableJson::object({{"tokenizer_class", "PreTrainedTokenizerFast"}});
  // Null keeps a class that Transformers chooses all the same from adding its default tokens.
  for (const char* role : {"bos", "eos", "unk", "pad"}) settings[fmt::format("{}_token", role)];
  for (const auto& [role, id] : roles) settings[role + "_token"] = vocabulary.tokens[id].text;
  settings["add_bos_token"] = !vocabulary.frame->opening.empty();
  settings["add_eos_token"] = !vocabulary.frame->closing.empty();
  settings["clean_up_tokenization_spaces"] = fields.flag(ggml_key("clean_spaces")).value_or(false);
  settings["model_input_names"] = EditableJson::array({"input_ids", "attention_mask"});
  if (vocabulary.algorithm == Algorithm::word_piece) {
    settings["model_input_names"].push_back("token_type_ids");
    settings.erase("add_bos_token");
    settings.erase("add_eos_token");
  }
  return settings;
}

Ids stop_tokens_of(GgufVocabularyReader& reader) {
  Ids stops;
  const auto add = [&](std::optional<std::uint64_t> id) {
    if (id && std::ranges::count(stops, *id) == 0) stops.push_back(*id);
  };
  if (reader.roles.contains("eos")) add(reader.roles["eos"]);
  add(reader.id_at("eot_token_id"));
  add(reader.id_at("eom_token_id"));
  for (const std::uint64_t id : usual_stop_tokens(reader.vocabulary)) {
    if (reader.vocabulary.tokens[id].kind != TokenKind::normal) add(id);
  }
  return stops;
}

void add_token_ids(const Roles& roles, EditableJson& config) {
  for (const char* role : {"bos", "eos", "pad"}) {
    // Null overrides the default of the config's class, which is another vocabulary's id.
    EditableJson& id = config[fmt::format("{}_token_id", role)];
    if (roles.contains(role)) id = roles.at(role);
  }
}

EditableJson generation_config_of(GgufVocabularyReader& reader, GgufFields& fields,
                                  std::vector<Skipped>& skipped) {
  EditableJson generation = EditableJson::object();
  for (const char* role : {"bos", "pad"}) {
    if (reader.roles.contains(role))
      generation[fmt::format("{}_token_id", role)] = reader.roles[role];
  }
  if (const Ids stops = stop_tokens_of(reader); !stops.empty())
    generation["eos_token_id"] = stops.size() == 1 ? EditableJson(stops[0]) : EditableJson(stops);
  const std::string architecture = fields.text("general.architecture").value_or("");
  if (const auto first = fields.number(architecture + ".decoder_start_token_id"))
    generation["decoder_start_token_id"] = std::llround(*first);
  add_sampling_settings(fields, generation, skipped);
  return generation;
}

}  // namespace

std::map<std::string, std::string> tokenizer_files(const gguf::Header& header, EditableJson& config,
                                                   std::vector<Skipped>& skipped) {
  GgufFields fields(header);
  std::map<std::string, std::string> files;
  const std::string model = fields.text(ggml_key("model")).value_or("none");
  if (model == "none" || model == "no_vocab") {
    skipped.push_back({"tokenizer", "the file has none. Copy the original model's to the folder"});
  } else {
    GgufVocabularyReader reader(fields, skipped);
    reader.run(model);
    files["tokenizer.json"] = tokenizer_json_text(reader.vocabulary, reader.roles);
    files["tokenizer_config.json"] =
        json_file_text(tokenizer_config_of(reader.vocabulary, reader.roles, fields));
    if (model != "bert")
      files["generation_config.json"] =
          json_file_text(generation_config_of(reader, fields, skipped));
    add_chat_template_files(fields, files);
    add_token_ids(reader.roles, config);
    if (config.contains("text_config")) add_token_ids(reader.roles, config["text_config"]);
  }
  for (std::string& key : fields.unread("tokenizer. general.sampling.")) {
    if (!harmless_gguf_keys.any([&](std::string_view name) { return key == ggml_key(name); }))
      skipped.push_back({std::move(key), "Transformers' files have no known place for this key"});
  }
  return files;
}

}  // namespace tensorkeep::tokenizers
