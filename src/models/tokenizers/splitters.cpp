#include "models/tokenizers/splitters.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/tokenizers/vocabulary.hpp"

namespace tensorkeep::tokenizers {
namespace {

constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view qwen35_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view tekken_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view o200k_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view deepseek3_words =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view han_and_kana = "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+";
constexpr std::string_view han_and_hangul = "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+";
constexpr std::string_view deepseek_punctuation =
    "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+";
/// The letters that have a case.
constexpr std::string_view deepseek_letters =
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293"
    "\u0295-\u02AF\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C"
    "\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5"
    "\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77"
    "\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B"
    "\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3"
    "\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115"
    "\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149"
    "\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D"
    "\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06"
    "\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3"
    "\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF"
    "\U0001E900-\U0001E943]+";
constexpr std::string_view three_digits = "[0-9][0-9][0-9]";

constexpr auto splitters = std::to_array<Splitter>({
    {"gpt-2 phi-2 mpt olmo jais roberta-bpe modern-bert jina-es jina-de jina-v1-en jina-v2-es "
     "jina-v2-de jina-v2-code gigachat a.x-4.0 mellum exaone4 trillion granite-docling",
     {gpt2_pattern}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b mellum2",
     {digit_pattern, gpt2_pattern}},
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano",
     {llama3_pattern},
     true,
     true},
    {"glm4 glm5", {llama3_pattern}, true},
    {"dbrx smaug-bpe chatglm-bpe", {llama3_pattern}},
    {"qwen2 deepseek-r1-qwen stablelm2 megrez hunyuan solar-open grok-2 kormo f2llmv2",
     {qwen2_pattern}},
    {"qwen35", {qwen35_pattern}},
    {"tekken pixtral", {tekken_pattern}, true, true},
    {"gpt-4o llama4 minimax-m2 kanana2 talkie", {o200k_pattern}},
    {"deepseek-v3 hunyuan-dense joyai-llm", {R"(\p{N}{1,3})", han_and_kana, deepseek3_words}},
    // llama.cpp keeps runs of digits together here, and the vocabulary has no merges for them.
    {"deepseek-llm",
     {R"([\r\n])", deepseek_letters, deepseek_punctuation, R"(\s+$)", han_and_hangul,
      digit_pattern}},
    {"deepseek-coder",
     {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", han_and_hangul, digit_pattern}},
    {"falcon", {R"([\p{P}\$\+<=>\^~\|`]+)", gpt2_pattern, three_digits}},
    {"default", {R"([\p{P}\$\+<=>\^~\|]+)", gpt2_pattern, R"(\p{N}+)", three_digits}},
});

/// Files spell one pattern in several ways.
std::string usual_spelling(const std::string& pattern) {
  // Copies of the long class differ in the letters that Unicode normalization changes.
  constexpr std::size_t end_bytes = 19;
  if (pattern.starts_with(deepseek_letters.substr(0, end_bytes)) &&
      pattern.ends_with(deepseek_letters.substr(deepseek_letters.size() - end_bytes)))
    return std::string(deepseek_letters);
  return with_replaced(with_replaced(with_replaced(pattern, "\r", R"(\r)"), "\n", R"(\n)"),
                       "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])",
                       "(?i:'s|'t|'re|'ve|'m|'ll|'d)");
}

}  // namespace

std::string Splitter::name() const {
  std::string first;
  names.any([&](std::string_view word) { return first = word, true; });
  return first;
}

const Splitter* splitter_named(std::string_view name) {
  const auto found = std::ranges::find_if(
      splitters, [&](const Splitter& splitter) { return splitter.names.contains(name); });
  return found == splitters.end() ? nullptr : &*found;
}

const Splitter& splitter_with(std::span<const std::string> patterns, bool takes_whole_words) {
  std::vector<std::string> wanted(std::max(patterns.size(), splitters[0].patterns.size()));
  std::ranges::transform(patterns, wanted.begin(), usual_spelling);
  const Splitter* nearest = nullptr;
  for (const Splitter& splitter : splitters) {
    if (!std::equal(wanted.begin(), wanted.end(), splitter.patterns.begin(),
                    splitter.patterns.end()))
      continue;
    if (splitter.takes_whole_words == takes_whole_words) return splitter;
    nearest = &splitter;
  }
  if (nearest != nullptr) return *nearest;
  fail(ErrorCode::unsupported,
       "the tokenizer splits text in an unknown way: {}. The patterns of GPT-2, SmolLM, Llama 3, "
       "Qwen2, Qwen3.5, Tekken, o200k and DeepSeek are supported",
       quote(fmt::format("{}", fmt::join(patterns, ", then "))));
}

}  // namespace tensorkeep::tokenizers
