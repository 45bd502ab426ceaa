#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/containers/gguf.hpp"
#include "models/config/words.hpp"

namespace tensorkeep::tokenizers {

/// The full name of one of the tokenizer's keys.
inline std::string ggml_key(std::string_view name) { return "tokenizer.ggml." + std::string(name); }

/// Transformers' name for the role of a special token, and its key as llama.cpp spells it.
inline constexpr auto role_keys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"bos", "bos_token_id"},
    {"eos", "eos_token_id"},
    {"unk", "unknown_token_id"},
    {"sep", "seperator_token_id"},
    {"pad", "padding_token_id"},
    {"cls", "cls_token_id"},
    {"mask", "mask_token_id"},
});

gguf::Value signed_value(std::int32_t number);
gguf::Value byte_list(std::string_view bytes);

/// Checked readings of a header's keys, which it records. An absent key gives nothing, and one of
/// another type throws.
class GgufFields {
 public:
  explicit GgufFields(const gguf::Header& header) : header_(header) {}

  std::optional<std::string> text(const std::string& key);
  std::optional<bool> flag(const std::string& key);
  /// A float has the fewest digits that give it back, so 0.6 stays 0.6.
  std::optional<double> number(const std::string& key);
  /// As they are stored, which may not be UTF-8.
  std::vector<std::string> texts(const std::string& key);
  /// A list of 32-bit numbers of any kind.
  std::vector<double> numbers(const std::string& key);
  std::string bytes(const std::string& key);

  /// The keys with one of these starts that have not been read.
  std::vector<std::string> unread(Words starts) const;

 private:
  struct List {
    gguf::Kind kind;
    std::uint64_t size;
    std::string_view items;
  };

  const gguf::Value* read(const std::string& key);
  std::optional<List> list(const std::string& key);

  const gguf::Header& header_;
  std::set<std::string> read_;
};

}  // namespace tensorkeep::tokenizers
