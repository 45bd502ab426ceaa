#include "models/tokenizers/generation.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"

namespace tensorkeep::tokenizers {
namespace {

struct SamplingKey {
  const char* name;
  /// What follows "general.sampling.".
  const char* gguf_name;
  bool is_whole = false;
  /// False for llama.cpp's own, which some publishers add for its converter.
  bool is_in_transformers = true;
};

constexpr auto sampling_keys = std::to_array<SamplingKey>({
    {"temperature", "temp"},
    {"top_k", "top_k", true},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"repetition_penalty", "penalty_repeat"},
    {"penalty_repeat", "penalty_repeat", false, false},
    {"penalty_last_n", "penalty_last_n", true, false},
    {"xtc_probability", "xtc_probability", false, false},
    {"xtc_threshold", "xtc_threshold", false, false},
    {"mirostat", "mirostat", true, false},
    {"mirostat_tau", "mirostat_tau", false, false},
    {"mirostat_eta", "mirostat_eta", false, false},
});

// Those that are carried apart from sampling, those that the tokenizer gives, the lengths that
// callers choose, and those that steer only how Transformers works.
constexpr Words harmless_generation_keys =
    "eos_token_id do_sample suppress_tokens bos_token_id pad_token_id max_length max_new_tokens "
    "_from_model_config _commit_hash _original_object_hash transformers_version use_cache "
    "cache_implementation cache_config compile_config disable_compile low_memory output_attentions "
    "output_hidden_states output_scores output_logits return_dict_in_generate trust_remote_code "
    "attn_implementation num_assistant_tokens num_assistant_tokens_schedule assistant_lookbehind "
    "assistant_confidence_threshold target_lookbehind is_assistant prefill_chunk_size";
// Settings that GGUF has no key for, by the value at which they do nothing.
constexpr Words idle_at_one =
    "num_beams num_beam_groups num_return_sequences length_penalty typical_p guidance_scale "
    "encoder_repetition_penalty";
constexpr Words idle_at_zero =
    "min_length min_new_tokens no_repeat_ngram_size encoder_no_repeat_ngram_size epsilon_cutoff "
    "eta_cutoff diversity_penalty penalty_alpha presence_penalty frequency_penalty early_stopping "
    "remove_invalid_values renormalize_logits token_healing";
constexpr Words never_idle =
    "bad_words_ids begin_suppress_tokens forced_bos_token_id forced_eos_token_id sequence_bias "
    "forced_decoder_ids stop_strings max_time exponential_decay_length_penalty top_h "
    "watermarking_config decoder_start_token_id";

/// Those that llama.cpp b9222 knows.
constexpr Words stop_texts =
    "<|eot_id|> <|eom_id|> <|im_end|> <|end|> <|return|> <|call|> <|flush|> <|calls|> "
    "<end_of_turn> <|endoftext|> <|end_of_text|> </s> <EOT> _<EOT> [EOT] [EOS] <end_of_utterance> "
    "<eos> <turn|> <|tool_response> <\uFF5Cend\u2581of\u2581sentence\uFF5C>";

std::string sampling_key(std::string_view name) { return fmt::format("general.sampling.{}", name); }

bool has_id(const Ids& ids, std::uint64_t id) { return std::ranges::count(ids, id) > 0; }

void put_stop_tokens(const SettingsFile& generation, const JsonDocument& config,
                     const Vocabulary& vocabulary, const EndTokens& ends, gguf::Header& header) {
  const auto remark = [&](std::uint64_t id, std::string_view why) {
    generation.remark(
        fmt::format("eos_token_id {}", id),
        fmt::format("llama.cpp will not stop at {}: {}", quote(vocabulary.tokens[id].text), why));
  };
  Ids wanted = ids_at(generation, "eos_token_id", vocabulary);
  const std::size_t own = wanted.size();
  std::ranges::copy(ids_at(config, "eos_token_id", vocabulary), std::back_inserter(wanted));
  if (ends.named) wanted.push_back(*ends.named);
  const Ids usual = usual_stop_tokens(vocabulary);
  Ids others;
  std::vector<bool> is_seen(vocabulary.tokens.size());
  for (std::size_t at = 0; at < wanted.size(); ++at) {
    const std::uint64_t id = wanted[at];
    if (id == ends.written || is_seen[id]) continue;
    is_seen[id] = true;
    if (vocabulary.tokens[id].is_added() || has_id(usual, id)) {
      others.push_back(id);
    } else if (at < own) {
      // A config often keeps its class's default id, and passes it on to the generation config.
      remark(id, "it is ordinary text, so the id is probably left from another vocabulary");
    }
  }
  // The few places go first to the tokens that llama.cpp would not stop at by itself.
  std::ranges::stable_partition(others, [&](std::uint64_t id) { return !has_id(usual, id); });
  std::vector<const char*> places{"eom_token_id", "eot_token_id"};
  if (!ends.written) places.push_back("eos_token_id");
  for (const std::uint64_t id : others) {
    // llama.cpp finds this one's place, and must not take it for the end of a turn.
    if (vocabulary.tokens[id].text == "<|eom_id|>") continue;
    if (!places.empty()) {
      header.set(ggml_key(places.back()), gguf::Value::count(static_cast<std::uint32_t>(id)));
      places.pop_back();
    } else if (!has_id(usual, id)) {
      remark(id, "GGUF holds only three stop tokens. Give it to llama.cpp as a stop string");
    }
  }
}

void put_sampling(const SettingsFile& generation, gguf::Header& header) {
  for (const SamplingKey& key : sampling_keys) {
    const auto given = JsonDocument::find(generation.root(), key.name);
    if (!given) continue;
    const double number = generation.number(*given, key.name);
    if (std::abs(number) > std::numeric_limits<std::int32_t>::max() ||
        (key.is_whole && number != std::floor(number)))
      generation.reject(key.name, key.is_whole ? "a whole number below 2^31" : "below 2^31");
    header.set(sampling_key(key.gguf_name), key.is_whole
                                                ? signed_value(static_cast<std::int32_t>(number))
                                                : gguf::Value::real(static_cast<float>(number)));
  }
  // That is llama.cpp's way to always take the likeliest token.
  if (!generation.flag_or(generation.root(), "do_sample", true))
    header.set(sampling_key("temp"), gguf::Value::real(0));
}

void check_generation_keys(const SettingsFile& generation, const JsonDocument& config) {
  for (const auto [key, value] : generation.object(generation.root(), "")) {
    if (is_unset(value) || harmless_generation_keys.contains(key) ||
        std::ranges::count(sampling_keys, key, &SamplingKey::name) > 0)
      continue;
    const std::string text = simdjson::minify(value);
    const auto in_config = JsonDocument::find(config.root(), key);
    if ((idle_at_one.contains(key) && Words("1 1.0").contains(text)) ||
        (idle_at_zero.contains(key) && Words("0 0.0 false").contains(text)) ||
        (key == "decoder_start_token_id" && in_config && simdjson::minify(*in_config) == text))
      continue;
    if (idle_at_one.contains(key) || idle_at_zero.contains(key) || never_idle.contains(key)) {
      generation.remark(key, "GGUF has no key for this setting, so llama.cpp generates without it");
    } else {
      generation.remark_unknown(key);
    }
  }
}

}  // namespace

Ids ids_at(const JsonDocument& json, const std::string& key, const Vocabulary& vocabulary) {
  Ids ids;
  const auto add = [&](Json id) {
    // -1 stands for none.
    if (json.number(id, key) >= 0 && json.count(id, key) < vocabulary.tokens.size())
      ids.push_back(json.count(id, key));
  };
  for (const auto& level :
       {std::optional(json.root()), JsonDocument::find(json.root(), "text_config")}) {
    const auto given = level ? json.read(*level, key) : std::nullopt;
    if (given && given->is_array()) {
      for (const Json id : json.array(*given, key)) add(id);
    } else if (given) {
      add(*given);
    }
  }
  return ids;
}

Ids usual_stop_tokens(const Vocabulary& vocabulary) {
  std::map<std::string_view, std::uint64_t> found;
  for (std::size_t id = 0; id < vocabulary.tokens.size(); ++id) {
    const std::string_view text = vocabulary.tokens[id].text;
    if ((text.ends_with('>') || text.ends_with(']')) && stop_texts.contains(text)) found[text] = id;
  }
  // In gpt-oss the first only ends a part of a reply, and in Gemma 4 the second is HTML.
  if ((found.contains("<|return|>") || found.contains("<|flush|>")) &&
      (found.contains("<|call|>") || found.contains("<|calls|>")))
    found.erase("<|end|>");
  if (found.contains("<|tool_response>")) found.erase("</s>");
  Ids ids;
  for (const auto& [text, id] : found) ids.push_back(id);
  std::ranges::sort(ids);
  return ids;
}

void put_generation_settings(const SettingsFile& generation, const JsonDocument& config,
                             const Vocabulary& vocabulary, const EndTokens& ends,
                             gguf::Header& header) {
  put_stop_tokens(generation, config, vocabulary, ends, header);
  put_sampling(generation, header);
  std::vector<std::int32_t> suppressed;
  for (const std::uint64_t id : ids_at(generation, "suppress_tokens", vocabulary))
    suppressed.push_back(static_cast<std::int32_t>(id));
  if (!suppressed.empty()) {
    header.set(ggml_key("suppress_tokens"), gguf::Value::list(suppressed));
    generation.remark("suppress_tokens", "this is written, but llama.cpp b9222 does not read it");
  }
  check_generation_keys(generation, config);
}

void add_sampling_settings(GgufFields& fields, EditableJson& generation,
                           std::vector<Skipped>& skipped) {
  const bool is_greedy = fields.number(sampling_key("temp")).value_or(1) <= 0;
  if (is_greedy) generation["do_sample"] = false;
  for (const SamplingKey& key : sampling_keys) {
    const std::string name = sampling_key(key.gguf_name);
    const auto number = fields.number(name);
    const bool is_penalty = name.ends_with("penalty_repeat");
    // Transformers refuses the settings for sampling when it does not sample.
    if (!number || (is_penalty ? !key.is_in_transformers : is_greedy && key.is_in_transformers))
      continue;
    if (!key.is_in_transformers) {
      skipped.push_back({name, "Transformers has no such setting for sampling"});
      continue;
    }
    if (!is_penalty) generation["do_sample"] = true;
    if (key.is_whole) {
      generation[key.name] = static_cast<std::int64_t>(std::clamp(*number, 0.0, 1e15));
    } else {
      generation[key.name] = *number;
    }
  }
  for (const double id : fields.numbers(ggml_key("suppress_tokens"))) {
    if (id >= 0 && id <= std::numeric_limits<std::int32_t>::max())
      generation["suppress_tokens"].push_back(static_cast<std::int32_t>(id));
  }
}

}  // namespace tensorkeep::tokenizers
