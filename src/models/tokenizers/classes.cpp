#include "models/tokenizers/classes.hpp"

#include <array>

namespace tensorkeep::tokenizers {
namespace {

constexpr const char* roberta_roles =
    "bos=<s> cls=<s> eos=</s> sep=</s> unk=<unk> pad=<pad> mask=<mask>";
constexpr const char* qwen_roles = "eos=<|endoftext|> pad=<|endoftext|>";

constexpr auto tokenizer_classes = std::to_array<TokenizerClass>({
    {"Llama CodeLlama", "llama mistral ministral mixtral phi3", Algorithm::sentencepiece,
     "bos=<s> eos=</s> unk=<unk>", "bos"},
    {"Gemma", "gemma", Algorithm::sentencepiece, "bos=<bos> eos=<eos> unk=<unk> pad=<pad>", "bos"},
    {"GPT2", "gpt2 granite", Algorithm::byte_level,
     "bos=<|endoftext|> eos=<|endoftext|> unk=<|endoftext|>", "", "", false, "gpt-2"},
    {"Qwen3_5", "qwen3_5", Algorithm::byte_level, qwen_roles, "", "", false, "qwen35"},
    {"Qwen2", "qwen", Algorithm::byte_level, qwen_roles, "", "", false, "qwen2"},
    {"Roberta Bart", "roberta", Algorithm::byte_level, roberta_roles, "cls", "sep", true, "gpt-2"},
    {"Bert DistilBert Electra MobileBert", "bert distilbert", Algorithm::word_piece,
     "cls=[CLS] sep=[SEP] unk=[UNK] pad=[PAD] mask=[MASK]", "cls", "sep"},
    {"XLMRoberta", "xlm-roberta", Algorithm::unigram, roberta_roles, "bos", "eos", true},
    {"T5 MT5", "t5 mt5 umt5", Algorithm::unigram, "eos=</s> unk=<unk> pad=<pad>", "", "eos"},
});

constexpr Words generic_classes = "PreTrainedTokenizer PreTrainedTokenizerFast TokenizersBackend";
/// The starts of the `model_type`s for which Transformers takes the generic class, whichever is
/// named.
constexpr Words generic_model_types = "phi3 mistral ministral mixtral granite olmo2 olmo3 glm";

}  // namespace

std::string_view TokenizerClass::default_token(std::string_view role) const {
  std::string_view text;
  roles.each([&](std::string_view entry) {
    if (entry.substr(0, entry.find('=')) == role) text = entry.substr(role.size() + 1);
  });
  return text;
}

ClassChoice::ClassChoice(const JsonDocument& settings, const JsonDocument& config)
    : name_(settings.text_or(settings.root(), "tokenizer_class",
                             config.text_or(config.root(), "tokenizer_class"))) {
  const std::string_view type = config.text_or(config.root(), "model_type");
  builds_steps_ = !generic_model_types.has_start_of(type);
  const std::string_view stem = name_.substr(0, name_.rfind("Tokenizer"));
  for (const TokenizerClass& each : tokenizer_classes) {
    if (name_.empty() ? each.model_types.has_start_of(type) : each.names.contains(stem)) {
      known_ = &each;
      return;
    }
  }
}

const TokenizerClass* ClassChoice::for_algorithm(Algorithm algorithm) const {
  return known_ != nullptr && known_->algorithm == algorithm ? known_ : nullptr;
}

bool ClassChoice::is_foreign() const {
  return known_ == nullptr && !name_.empty() && !generic_classes.contains(name_);
}

}  // namespace tensorkeep::tokenizers
