#include "models/gguf/key_types.hpp"

#include <simdjson.h>

#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/words.hpp"

namespace tensorkeep {
namespace key_types {
namespace {

using gguf::Kind;
using gguf::Value;

enum class Form : std::uint8_t { one, list, one_or_list };

struct KeyType {
  /// Of the value, or of each item of the list.
  Kind kind = Kind::text;
  Form form = Form::one;
};

struct KnownKeys {
  KeyType type;
  /// What follows the architecture's name or any later dot, or the whole key.
  Words endings;
};

constexpr auto known_keys = std::to_array<KnownKeys>({
    // These may have a value for each layer.
    {{Kind::u32, Form::one_or_list},
     "head_count head_count_kv feed_forward_length expert_feed_forward_length expert_used_count "
     "sliding_window_pattern"},
    {{Kind::u32},
     "general.file_type general.quantization_version general.base_model.count "
     "general.dataset.count quantize.imatrix.entries_count quantize.imatrix.chunks_count "
     "vocab_size context_length original_context_length block_count decoder_block_count "
     "leading_dense_block_count embedding_length embedding_length_out "
     "embedding_length_per_layer_input features_length pooling_type nextn_predict_layers "
     "n_deepstack_layers full_attention_interval interleave_moe_layer_step moe_every_n_layers "
     "moe_latent_size expert_count expert_shared_count expert_shared_feed_forward_length "
     "expert_chunk_feed_forward_length expert_gating_func expert_group_count "
     "expert_group_used_count experts_per_group key_length key_length_mla key_length_swa "
     "value_length value_length_mla value_length_swa q_lora_rank kv_lora_rank decay_lora_rank "
     "gate_lora_rank iclr_lora_rank value_residual_mix_lora_rank relative_buckets_count "
     "sliding_window shared_kv_layers temperature_length group_norm_groups indexer.top_k "
     "dimension_count dimension_count_swa conv_kernel inner_size state_size group_count "
     "time_step_rank shortconv.l_cache head_dim wkv.head_size time_mix_extra_dim "
     "time_decay_extra_dim token_shift_count rescale_every_n_layers altup.active_idx "
     "altup.num_inputs"},
    {{Kind::u32},
     "bos_token_id eos_token_id eot_token_id eom_token_id unknown_token_id seperator_token_id "
     "padding_token_id mask_token_id cls_token_id decoder_start_token_id fim_pre_token_id "
     "fim_suf_token_id fim_mid_token_id fim_pad_token_id fim_rep_token_id fim_sep_token_id "
     "prefix_token_id suffix_token_id middle_token_id token_type_count"},
    {{Kind::u32},
     "image_size patch_size projection_dim image_min_pixels image_max_pixels preproc_image_size "
     "preproc_min_tiles preproc_max_tiles spatial_merge_size n_wa_pattern window_size "
     "projector.scale_factor projector.stack_factor num_mel_bins"},
    {{Kind::i32}, "sampling.top_k sampling.mirostat sampling.penalty_last_n"},
    {{Kind::f32},
     "freq_base freq_base_swa scaling.factor scaling.alpha scaling.attn_factor yarn_attn_factor "
     "yarn_beta_fast yarn_beta_slow yarn_ext_factor yarn_log_multiplier rope.scale_linear "
     "layer_norm_epsilon layer_norm_rms_epsilon group_norm_epsilon clamp_kqv max_alibi_bias "
     "attention.scale output_scale temperature_scale value_scale attn_logit_softcapping "
     "final_logit_softcapping router_logit_softcapping embedding_scale logit_scale residual_scale "
     "expert_weights_scale expert_group_scale sampling.temp sampling.top_p sampling.min_p "
     "sampling.xtc_probability sampling.xtc_threshold sampling.penalty_repeat "
     "sampling.mirostat_tau sampling.mirostat_eta"},
    {{Kind::flag},
     "attention.causal scaling.finetuned scaling.yarn_truncate expert_weights_norm "
     "use_parallel_residual swin_norm ssm.dt_b_c_rms diffusion.shift_logits add_bos_token "
     "add_eos_token add_sep_token add_space_prefix remove_extra_whitespaces clean_spaces "
     "normalizer.lowercase normalizer.nfc normalizer.strip_accents has_vision_encoder "
     "has_audio_encoder use_gelu use_silu"},
    {{Kind::text, Form::list},
     "general.tags general.languages classifier.output_labels tokenizer.chat_templates "
     "tokenizer.ggml.tokens tokenizer.ggml.merges"},
    {{Kind::i32, Form::list},
     "dimension_sections deepstack_mapping tokenizer.ggml.token_type "
     "tokenizer.ggml.suppress_tokens "
     "feature_layer image_grid_pinpoints wa_layer_indexes"},
    {{Kind::f32, Form::list},
     "tokenizer.ggml.scores activation_sparsity_scale swiglu_clamp_exp swiglu_clamp_shexp "
     "image_mean image_std"},
    {{Kind::flag, Form::list}, "recurrent_layers is_deepstack_layers"},
});

/// Besides those under the architecture's name.
constexpr Words llama_cpp_starts = "general. tokenizer. quantize. diffusion.";

std::optional<KeyType> known_type(std::string_view key) {
  for (const KnownKeys& each : known_keys) {
    if (each.endings.has_end_of(key)) return each.type;
  }
  return std::nullopt;
}

KeyType type_of(const Value& value) {
  if (value.kind != Kind::array) return {value.kind};
  return {static_cast<Kind>(value.bytes.front()), Form::list};
}

template <class T>
bool append_whole(simdjson::dom::element json, std::string& out) {
  std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t> number = 0;
  if (json.get(number) != simdjson::SUCCESS || !std::in_range<T>(number)) return false;
  gguf::append_number(out, static_cast<T>(number));
  return true;
}

template <class T>
bool append_real(simdjson::dom::element json, std::string& out) {
  double number = 0;
  if (json.get(number) != simdjson::SUCCESS || std::abs(number) > std::numeric_limits<T>::max())
    return false;
  gguf::append_number(out, static_cast<T>(number));
  return true;
}

bool append_flag(simdjson::dom::element json, std::string& out) {
  if (!json.is_bool()) return false;
  gguf::append_number(out, json.get_bool().value_unsafe());
  return true;
}

bool append_string(simdjson::dom::element json, std::string& out) {
  if (!json.is_string()) return false;
  gguf::append_text(out, json.get_string().value_unsafe());
  return true;
}

struct KindReader {
  bool (*append)(simdjson::dom::element, std::string&);
  std::string_view description;
};

/// In the order of `Kind`.
constexpr auto readers = std::to_array<KindReader>({
    {append_whole<std::uint8_t>, "a whole number from 0 to 255"},
    {append_whole<std::int8_t>, "a whole number from -128 to 127"},
    {append_whole<std::uint16_t>, "a whole number from 0 to 65535"},
    {append_whole<std::int16_t>, "a whole number of 16 bits"},
    {append_whole<std::uint32_t>, "a whole number from 0 to 4294967295"},
    {append_whole<std::int32_t>, "a whole number of 32 bits"},
    {append_real<float>, "a number that fits F32"},
    {append_flag, "true or false"},
    {append_string, "text in double quotes"},
    {nullptr, "a list"},
    {append_whole<std::uint64_t>, "a whole number from 0"},
    {append_whole<std::int64_t>, "a whole number"},
    {append_real<double>, "a number"},
});

const KindReader& reader_of(Kind kind) { return readers.at(static_cast<std::size_t>(kind)); }

std::optional<Value> parse(std::string_view text, KeyType type) {
  if (type.kind == Kind::text && type.form == Form::one) return Value::text(text);
  simdjson::dom::parser parser;
  simdjson::dom::element json;
  // As Python prints a flag.
  const std::string plain = type.kind == Kind::flag ? lower_case(text) : std::string(text);
  if (parser.parse(simdjson::padded_string(plain)).get(json) != simdjson::SUCCESS)
    return std::nullopt;
  const auto append = reader_of(type.kind).append;
  if (!json.is_array()) {
    Value value{type.kind};
    return type.form != Form::list && append(json, value.bytes) ? std::optional(value)
                                                                : std::nullopt;
  }
  if (type.form == Form::one) return std::nullopt;
  std::string items;
  std::uint64_t count = 0;
  const simdjson::dom::array list = json.get_array().value_unsafe();
  for (const simdjson::dom::element item : list) {
    if (!append(item, items)) return std::nullopt;
    ++count;
  }
  Value value{Kind::array};
  gguf::append_number(value.bytes, static_cast<std::uint32_t>(type.kind));
  gguf::append_number(value.bytes, count);
  value.bytes += items;
  return value;
}

/// The header's own type for the key comes first, unless that is plain text.
std::vector<KeyType> possible_types(const gguf::Header& header, std::string_view key) {
  const Value* old = header.find(key);
  const std::optional<KeyType> known = known_type(key);
  std::vector<KeyType> types;
  if (old != nullptr && (old->kind != Kind::text || !known)) types.push_back(type_of(*old));
  if (known && (types.empty() || known->form == Form::one_or_list)) types.push_back(*known);
  if (known && key.ends_with(".sliding_window_pattern")) types.push_back({Kind::flag, Form::list});
  return types;
}

[[noreturn]] void fail_value(std::string_view key, std::string_view text, KeyType type) {
  const std::string_view item = reader_of(type.kind).description;
  fail(ErrorCode::invalid_argument,
       "the GGUF key {} takes {}{}{}, and {} is not that. Change its --metadata", quote(key),
       type.form == Form::list ? "a JSON list, whose items are each " : "", item,
       type.form == Form::one_or_list ? ", or a JSON list with one for each layer" : "",
       quote(text));
}

}  // namespace
}  // namespace key_types

void set_typed_key(gguf::Header& header, const std::string& key, std::string_view text,
                   std::vector<Note>& warnings) {
  using gguf::Kind;
  if (key.empty()) fail(ErrorCode::invalid_argument, "a GGUF key cannot be empty");
  const auto types = key_types::possible_types(header, key);
  if (key == "general.alignment" || key.starts_with("split."))
    fail(ErrorCode::invalid_argument,
         "the GGUF key {} describes the file's layout, and cannot be set", quote(key));
  if (!types.empty() && types.front().kind == Kind::array)
    fail(ErrorCode::invalid_argument, "the GGUF key {} is a list of lists, and cannot be set",
         quote(key));

  const gguf::Value* architecture = header.find("general.architecture");
  const std::string own_start = (architecture != nullptr ? architecture->as_text() : "") + ".";
  const bool is_new = header.find(key) == nullptr;
  const bool is_foreign =
      !key.starts_with(own_start) && !key_types::llama_cpp_starts.has_start_of(key);
  for (const key_types::KeyType& type : types) {
    auto value = key_types::parse(text, type);
    if (!value) continue;
    if (is_new && is_foreign) {
      warnings.push_back(
          {key,
           fmt::format("llama.cpp does not read this key, as this model's settings start with {}",
                       quote(own_start))});
    }
    return header.set(key, std::move(*value));
  }
  if (!types.empty() && !(is_new && is_foreign)) key_types::fail_value(key, text, types.front());

  const bool looks_typed = key_types::parse(text, {Kind::f64, key_types::Form::one_or_list}) ||
                           key_types::parse(text, {Kind::flag, key_types::Form::one_or_list});
  if (looks_typed &&
      (key.starts_with(own_start) || Words("tokenizer.ggml. general.sampling.").has_start_of(key)))
    warnings.push_back(
        {key, "this key is written as text, as its type is not known. Check its spelling"});
  header.set(key, gguf::Value::text(text));
}

}  // namespace tensorkeep
