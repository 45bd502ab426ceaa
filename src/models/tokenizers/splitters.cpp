#include <fmt/format.h>

#include <array>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/tokenizers/vocabulary.hpp"

namespace tensorkeep::tokenizers {
namespace {

struct Splitter {
  std::string_view name;
  /// As `describe_step` puts them.
  std::string_view steps;
  /// A word that is a token is not merged from its bytes.
  bool takes_whole_words = false;
};

constexpr std::string_view llama3_steps =
    R"(Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+) bytes)";

constexpr auto splitters = std::to_array<Splitter>({
    {"gpt-2", "words"},
    {"smollm", "digits words"},
    {"llama-bpe", llama3_steps, true},
    {"dbrx", llama3_steps},
    {"qwen2",
     R"(Split((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+) bytes)"},
    {"tekken",
     R"(Split([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+) bytes)",
     true},
});

std::string describe_step(const JsonDocument& json, Json step) {
  const std::string_view type = json.text_or(step, "type");
  if (type == "ByteLevel") {
    if (json.flag_or(step, "add_prefix_space", false)) return "ByteLevel with add_prefix_space";
    return json.flag_or(step, "use_regex", true) ? "words" : "bytes";
  }
  if (type == "Digits" && json.flag_or(step, "individual_digits", false)) return "digits";
  // Every pattern here covers all text, so keeping only its matches splits the same way.
  const bool isolates = json.text_or(step, "behavior") ==
                        (json.flag_or(step, "invert", false) ? "Removed" : "Isolated");
  if (type == "Split" && isolates)
    return fmt::format("Split({})", json.text_or(json.field(step, "pattern"), "Regex"));
  return std::string(type);
}

}  // namespace

std::vector<Json> steps_of(const JsonDocument& tokenizer, std::string_view key,
                           std::string_view list) {
  const auto whole = JsonDocument::find(tokenizer.root(), key);
  if (!whole) return {};
  const auto sequence = JsonDocument::find(*whole, list);
  if (!sequence) return {*whole};
  std::vector<Json> steps;
  for (const Json step : tokenizer.array(*sequence, list)) steps.push_back(step);
  return steps;
}

std::string splitter_of(const JsonDocument& tokenizer) {
  std::vector<std::string> steps;
  for (const Json step : steps_of(tokenizer, "normalizer", "normalizers")) {
    // llama.cpp expects text in NFC, as nearly all is.
    if (tokenizer.text_or(step, "type") != "NFC")
      steps.emplace_back(tokenizer.text_or(step, "type"));
  }
  for (const Json step : steps_of(tokenizer, "pre_tokenizer", "pretokenizers"))
    steps.push_back(describe_step(tokenizer, step));
  const std::string described = fmt::format("{}", fmt::join(steps, " "));
  const bool takes_whole_words =
      tokenizer.flag_or(tokenizer.field(tokenizer.root(), "model"), "ignore_merges", false);
  for (const Splitter& splitter : splitters) {
    if (splitter.steps == described && splitter.takes_whole_words == takes_whole_words)
      return std::string(splitter.name);
  }
  fail(ErrorCode::unsupported,
       "the tokenizer splits text in an unknown way: {}{}. Those of GPT-2, SmolLM, Llama 3, Qwen2, "
       "Mistral's Tekken and SentencePiece are supported",
       quote(described), takes_whole_words ? ", with ignore_merges" : "");
}

}  // namespace tensorkeep::tokenizers
