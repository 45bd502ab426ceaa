#include <array>

#include "core/base/base64.hpp"
#include "core/base/fail.hpp"
#include "models/tokenizers/readers.hpp"
#include "models/tokenizers/splitters.hpp"

namespace tensorkeep::tokenizers {
namespace {

/// Byte-level BPE shows a visible Latin-1 byte as itself, and the others from U+0100 on.
std::array<std::string, 256> byte_characters() {
  std::array<std::string, 256> characters;
  unsigned next = 0x100;
  for (unsigned byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const unsigned point = is_visible ? byte : next++;
    if (point >= 0x80) characters[byte] += static_cast<char>(0xC0 | point >> 6);
    characters[byte] += static_cast<char>(point < 0x80 ? point : 0x80 | (point & 0x3F));
  }
  return characters;
}

}  // namespace

Vocabulary read_tekken(const SettingsFile& json) {
  // Images and sound are not the tokenizer's work in llama.cpp.
  json.check_keys(json.root(), "",
                  "config vocab special_tokens version type image multimodal audio");
  const Json config = json.field(json.root(), "config");
  json.check_keys(config, "config",
                  "pattern num_vocab_tokens default_vocab_size default_num_special_tokens version");
  const std::string pattern(json.text(json.field(config, "pattern"), "pattern"));
  const auto number = [&](Json object, const char* key) {
    return json.count(json.field(object, key), key);
  };
  const std::uint64_t size = number(config, "default_vocab_size");
  const std::uint64_t specials = number(config, "default_num_special_tokens");
  const auto named = JsonDocument::find(json.root(), "special_tokens");
  if (!named) {
    fail(ErrorCode::unsupported,
         "this tekken.json does not list its special tokens. Put the model's tokenizer.json beside "
         "it");
  }
  if (specials > size) json.reject("default_num_special_tokens", "at most the vocabulary's size");

  Vocabulary out{.splitter = &splitter_with({&pattern, 1}, true)};
  for (std::uint64_t id = 0; id < specials; ++id)
    out.add(id, fmt::format("<SPECIAL_{}>", id), true);
  for (const Json token : json.array(*named, "special_tokens")) {
    json.check_keys(token, "special_tokens", "rank token_str is_control");
    out.add(number(token, "rank"), json.text_or(token, "token_str"),
            json.flag_or(token, "is_control", true));
  }
  const std::array<std::string, 256> characters = byte_characters();
  for (const Json token : json.array(json.field(json.root(), "vocab"), "vocab")) {
    json.check_keys(token, "vocab", "rank token_bytes token_str");
    const std::uint64_t rank = number(token, "rank");
    if (rank >= size - specials) continue;
    const auto bytes = from_base64(json.text(json.field(token, "token_bytes"), "token_bytes"));
    if (!bytes) json.reject("token_bytes", "Base64");
    Token& made = out.at(specials + rank) = {"", TokenKind::normal, -static_cast<float>(rank)};
    for (const char byte : *bytes) made.text += characters[static_cast<unsigned char>(byte)];
  }
  out.merges = merges_by_score(out.tokens);
  if (const auto first = TokenIndex(out.tokens).find("<s>")) out.frame = Frame{{*first}};
  return out;
}

}  // namespace tensorkeep::tokenizers
