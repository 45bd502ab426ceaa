#include "models/tokenizers/tokenizer.hpp"

#include <algorithm>
#include <set>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/tokenizers/vocabulary.hpp"

namespace tensorkeep::tokenizers {
namespace {

using gguf::Value;
using Document = std::unique_ptr<const JsonDocument>;

/// An empty object, if there is no such file.
Document read_json(const Folder& folder, const char* name) {
  const auto file = folder.open_if_there(name);
  return with_file(file ? file->name() : "", [&] {
    return std::make_unique<JsonDocument>(file ? read_text(*file) : "{}", name, ErrorCode::corrupt);
  });
}

class Describer {
 public:
  Describer(const Folder& folder, const JsonDocument& config, gguf::Header& header,
            std::vector<Skipped>& skipped)
      : folder_(folder),
        config_(config),
        header_(header),
        skipped_(skipped),
        settings_(read_json(folder, "tokenizer_config.json")),
        specials_(read_json(folder, "special_tokens_map.json")) {
    const std::string_view type = config.text_or(config.root(), "model_type");
    const std::string_view usual = type == "gpt2"             ? "GPT2Tokenizer"
                                   : type.starts_with("qwen") ? "Qwen2Tokenizer"
                                                              : "LlamaTokenizer";
    vocabulary_ = read_vocabulary(
        folder, settings_->text_or(settings_->root(), "tokenizer_class", usual), skipped);
  }

  void run(std::uint64_t rows) {
    read_added_tokens();
    fit_to(rows);
    put_special_tokens();
    put_tokens();
    put_chat_templates();
  }

 private:
  void put(const std::string& key, Value value) {
    header_.set("tokenizer.ggml." + key, std::move(value));
  }

  void read_added_tokens() {
    const Document older = read_json(folder_, "added_tokens.json");
    for (const auto [text, id] : older->object(older->root(), "added_tokens.json")) {
      if (vocabulary_.at(older->count(id, text)).text.empty())
        vocabulary_.add(older->count(id, text), text, false);
    }
    const auto added = JsonDocument::find(settings_->root(), "added_tokens_decoder");
    if (!added) return;
    for (const auto [key, token] : settings_->object(*added, "added_tokens_decoder")) {
      const auto id = parse_count(key);
      if (!id) settings_->reject("added_tokens_decoder", "keyed by ids");
      vocabulary_.add(*id, settings_->text_or(token, "content"),
                      settings_->flag_or(token, "special", false));
    }
  }

  void fit_to(std::uint64_t rows) {
    std::vector<Token>& tokens = vocabulary_.tokens;
    for (std::uint64_t id = rows; id < tokens.size(); ++id) {
      if (tokens[id].kind == TokenKind::normal || tokens[id].kind == TokenKind::byte) {
        fail(ErrorCode::corrupt,
             "the tokenizer has {} tokens, and the embedding only {} rows. Check that it belongs "
             "to these weights",
             with_commas(tokens.size()), with_commas(rows));
      }
      if (!tokens[id].text.empty())
        skipped_.push_back({tokens[id].text, "the embedding has no row for this token"});
    }
    vocabulary_.at(rows - 1);
    tokens.resize(rows);
    std::set<std::string_view> seen;
    for (std::size_t id = 0; id < rows; ++id) {
      if (tokens[id].text.empty()) tokens[id] = {fmt::format("[PAD{}]", id)};
      if (!seen.insert(tokens[id].text).second)
        fail(ErrorCode::unsupported,
             "the tokenizer has the token {} twice, which llama.cpp refuses",
             quote(tokens[id].text));
    }
  }

  std::optional<std::uint64_t> id_of(std::string_view text) const {
    const auto found = std::ranges::find(vocabulary_.tokens, text, &Token::text);
    return found == vocabulary_.tokens.end()
               ? std::nullopt
               : std::optional<std::uint64_t>(found - vocabulary_.tokens.begin());
  }

  /// One id or a list, without those that are no token's.
  std::vector<std::uint64_t> ids_at(const JsonDocument& json, const std::string& key) const {
    std::vector<std::uint64_t> ids;
    const auto add = [&](Json id) {
      if (id.is_uint64() && json.count(id, key) < vocabulary_.tokens.size())
        ids.push_back(json.count(id, key));
    };
    const auto given = json.read(json.root(), key);
    if (given && given->is_array()) {
      for (const Json id : json.array(*given, key)) add(id);
    } else if (given) {
      add(*given);
    }
    return ids;
  }

  std::optional<std::uint64_t> special(const std::string& role) const {
    for (const JsonDocument* json : {settings_.get(), specials_.get()}) {
      const auto given = JsonDocument::find(json->root(), role + "_token");
      if (!given) continue;
      if (const auto id = id_of(given->is_string() ? json->text(*given, role)
                                                   : json->text_or(*given, "content")))
        return id;
    }
    // A config often keeps its class's default ids, which are ordinary text in another vocabulary.
    for (const std::uint64_t id : ids_at(config_, role + "_token_id")) {
      const Token& token = vocabulary_.tokens[id];
      const bool looks_special = token.text.size() > 2 && token.text.starts_with('<') &&
                                 token.text.ends_with('>') && token.kind != TokenKind::byte;
      if (token.kind == TokenKind::control || token.kind == TokenKind::unknown || looks_special)
        return id;
    }
    return std::nullopt;
  }

  void put_id(const std::string& role, std::optional<std::uint64_t> id) {
    if (id) put(role + "_token_id", Value::count(static_cast<std::uint32_t>(*id)));
  }

  /// `added` is what the tokenizer's own template puts at that end of a text.
  std::optional<std::uint64_t> put_end(const std::string& role,
                                       const std::optional<std::string>& added, bool by_default) {
    const bool is_added = settings_->flag_or(settings_->root(), "add_" + role + "_token",
                                             added ? !added->empty() : by_default);
    const auto id = is_added && added && !added->empty() ? id_of(*added) : special(role);
    if (is_added && !id)
      fail(ErrorCode::corrupt,
           "the tokenizer adds a {} token that it does not have. Check its files", role);
    put_id(role, id);
    put("add_" + role + "_token", Value::flag(is_added));
    if (id && vocabulary_.tokens[*id].kind == TokenKind::normal)
      vocabulary_.tokens[*id].kind = TokenKind::control;
    return id;
  }

  void put_special_tokens() {
    put_end("bos", vocabulary_.opening, vocabulary_.splitter.empty());
    const auto end = put_end("eos", vocabulary_.closing, false);
    put_id("unknown", special("unk"));
    put_id("padding", special("pad"));
    // llama.cpp has two more places for tokens that end a reply.
    std::vector<std::uint64_t> others;
    const Document generation = read_json(folder_, "generation_config.json");
    for (const JsonDocument* json : {generation.get(), &config_}) {
      for (const std::uint64_t id : ids_at(*json, "eos_token_id")) {
        if (id != end && std::ranges::count(others, id) == 0 &&
            vocabulary_.tokens[id].kind != TokenKind::normal &&
            vocabulary_.tokens[id].kind != TokenKind::byte)
          others.push_back(id);
      }
    }
    if (!others.empty()) put_id("eot", others.back());
    if (others.size() > 1) put_id("eom", others[others.size() - 2]);
  }

  void put_tokens() {
    std::vector<std::string> texts;
    std::vector<std::int32_t> kinds;
    std::vector<float> scores;
    for (Token& token : vocabulary_.tokens) {
      texts.push_back(std::move(token.text));
      kinds.push_back(static_cast<std::int32_t>(token.kind));
      scores.push_back(token.score);
    }
    const bool is_sentencepiece = vocabulary_.splitter.empty();
    if (!is_sentencepiece && vocabulary_.merges.empty())
      fail(ErrorCode::unsupported, "the tokenizer has no merges, which llama.cpp refuses");
    put("model", Value::text(is_sentencepiece ? "llama" : "gpt2"));
    put("pre", Value::text(is_sentencepiece ? "default" : vocabulary_.splitter));
    put("tokens", Value::list(texts));
    put("token_type", Value::list(kinds));
    if (is_sentencepiece) {
      put("scores", Value::list(scores));
      put("add_space_prefix",
          Value::flag(settings_->flag_or(settings_->root(), "add_prefix_space",
                                         vocabulary_.adds_space.value_or(true))));
    } else {
      put("merges", Value::list(vocabulary_.merges));
    }
  }

  void put_chat_templates() {
    const std::string key = "tokenizer.chat_template";
    if (const auto file = folder_.open_if_there("chat_template.jinja")) {
      const std::string text = read_text(*file);
      if (!is_utf8(text))
        throw Error(ErrorCode::corrupt, "it is not UTF-8. Save it as that").in_file(file->name());
      return header_.set(key, Value::text(without_byte_order_mark(text)));
    }
    const Document apart = read_json(folder_, "chat_template.json");
    const JsonDocument& json =
        JsonDocument::find(settings_->root(), "chat_template") ? *settings_ : *apart;
    const auto given = JsonDocument::find(json.root(), "chat_template");
    if (!given) return;
    if (given->is_string())
      return header_.set(key, Value::text(json.text(*given, "chat_template")));
    std::vector<std::string> names;
    for (const Json each : json.array(*given, "chat_template")) {
      const std::string name(json.text_or(each, "name", "default"));
      header_.set(name == "default" ? key : fmt::format("{}.{}", key, name),
                  Value::text(json.text_or(each, "template")));
      if (name != "default") names.push_back(name);
    }
    if (!names.empty()) header_.set(key + "s", Value::list(names));
  }

  const Folder& folder_;
  const JsonDocument& config_;
  gguf::Header& header_;
  std::vector<Skipped>& skipped_;
  Document settings_;
  Document specials_;
  Vocabulary vocabulary_;
};

}  // namespace

void describe_tokenizer(const Folder& folder, const JsonDocument& config, std::uint64_t rows,
                        gguf::Header& header, std::vector<Skipped>& skipped) {
  Describer(folder, config, header, skipped).run(rows);
}

}  // namespace tensorkeep::tokenizers
