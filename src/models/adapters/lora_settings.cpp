#include "models/adapters/lora_settings.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/arithmetic.hpp"
#include "core/base/fail.hpp"
#include "core/base/interruption.hpp"
#include "core/base/text.hpp"
#include "models/adapters/adapter_tensors.hpp"
#include "models/adapters/read_adapter.hpp"
#include "models/config/model_config.hpp"
#include "models/config/name_regex.hpp"
#include "models/derive/history.hpp"

namespace tensorkeep::adapters {
namespace {

constexpr const char* diffusers_settings_key = "lora_adapter_metadata";

constexpr Words applied_keys =
    "peft_type peft_version task_type r lora_alpha use_rslora rank_pattern alpha_pattern "
    "fan_in_fan_out modules_to_save target_parameters trainable_token_indices token_indices "
    "init_lora_weights use_dora";
/// They are for training or for finding the base, or the tensors show their effect.
constexpr Words harmless_keys =
    "auto_mapping base_model_name_or_path revision inference_mode target_modules exclude_modules "
    "layers_to_transform layers_pattern bias lora_bias lora_dropout ensure_weight_tying "
    "modules_to_tie target_modules_to_tie megatron_core qalora_group_size runtime_config "
    "init_weights loftq_config eva_config corda_config astra_config lora_ga_config velora_config "
    "enable_lora merge_weights";

constexpr auto refused_keys = std::to_array<std::pair<const char*, const char*>>({
    {"alora_invocation_tokens", "an activated LoRA, which applies only after certain tokens"},
    {"arrow_config", "Arrow, which chooses among adapters for each token"},
    {"kasa_config", "KaSA, which also changes the base"},
    {"layer_replication", "a LoRA on layers that PEFT duplicates"},
    {"lora_parameters", "an adapter of MLX"},
    {"monteclora_config", "MonteCLoRA"},
    {"use_bdlora", "a block-diagonal LoRA"},
    {"use_qalora", "QA-LoRA"},
});
/// The others take the first adapter out of the base, and train on what remains.
constexpr Words plain_initializations = "gaussian eva orthogonal mica nora";

bool is_set(const EditableJson& value) { return !value.empty() && value != false; }

[[noreturn]] void reject(std::string_view key, std::string_view expected) {
  fail(ErrorCode::corrupt, "the adapter's setting {} must be {}", quote(key), expected);
}

double number_in(const EditableJson& value, std::string_view key) {
  if (!value.is_number()) reject(key, "a number");
  return value.get<double>();
}

bool flag_in(const EditableJson& value, std::string_view key) {
  if (!value.is_boolean()) reject(key, "true or false");
  return value.get<bool>();
}

std::string text_in(const EditableJson& value, std::string_view key) {
  if (!value.is_string()) reject(key, "text");
  return value.get<std::string>();
}

std::vector<std::string> texts_in(const EditableJson& value, std::string_view key) {
  if (value.is_object()) reject(key, "a list of names");
  std::vector<std::string> texts;
  for (const EditableJson& each : value) texts.push_back(text_in(each, key));
  return texts;
}

std::vector<std::uint64_t> tokens_in(const EditableJson& value, std::string_view key) {
  const auto is_token = [](const EditableJson& each) {
    return each.is_number_integer() && each >= 0;
  };
  if (!value.is_array() || !std::ranges::all_of(value, is_token))
    reject(key, "a list of the tokens' numbers");
  return value.get<std::vector<std::uint64_t>>();
}

PatternTable patterns_in(const EditableJson& value, std::string_view key) {
  if (!value.is_object()) reject(key, "an object of numbers");
  PatternTable table;
  for (const auto& entry : value.items()) table.add(entry.key(), number_in(entry.value(), key));
  return table;
}

void check_kind(const std::string& key, const EditableJson& value) {
  if (key == "peft_type" && value != "LORA" && value != "TRAINABLE_TOKENS")
    refuse_kind("of PEFT's type " + quote(text_in(value, key)));
  for (const auto& [name, kind] : refused_keys) {
    if (key == name) refuse_kind(kind);
  }
  if (key != "init_lora_weights" || value.is_boolean()) return;
  if (const std::string way = text_in(value, key);
      !plain_initializations.contains(lower_case(way))) {
    fail(
        ErrorCode::unsupported,
        "the adapter was initialized with {}, so it fits only the residual model that this made of "
        "the base. Save it with PEFT's `path_initial_model_for_weight_conversion`. If this base is "
        "the residual model, set `init_lora_weights` to true",
        quote(way));
  }
}

/// `(.*\.)?(pattern)$`, for a pattern whose only mark is the dot.
bool ends_like(std::string_view module, std::string_view pattern) {
  if (module.size() < pattern.size()) return false;
  const std::size_t start = module.size() - pattern.size();
  const auto fits = [](char wanted, char letter) { return wanted == '.' || wanted == letter; };
  return (start == 0 || module[start - 1] == '.') &&
         std::ranges::equal(pattern, module.substr(start), fits);
}

bool ends_in_module(std::string_view name, std::string_view end) {
  return name.ends_with(end) && ends_like(name, end);
}

std::unique_ptr<const ModelConfig> config_of(const Model& adapter) {
  return owns_folder(adapter) ? ModelConfig::in(adapter.folder.get(), adapter_config_name)
                              : nullptr;
}

}  // namespace

void PatternTable::add(const std::string& pattern, double value) {
  // Some initializations list every module by its name, and a regular expression is slow.
  if (pattern.find_first_of(R"(\^$*+?()[]{}|)") == std::string::npos) {
    entries_.push_back(
        {[pattern](const std::string& name) { return ends_like(name, pattern); }, value});
    return;
  }
  regex_bytes_ += pattern.size();
  auto regex = name_regex(R"((?:.*\.)?(?:)" + pattern + ")");
  if (!regex || regex_bytes_ > 64 * kib) {
    fail(ErrorCode::unsupported,
         "the adapter's pattern {} cannot be evaluated: patterns are limited to 64 KiB in all, "
         "with no counted repeat and nothing that only Python takes. List its modules by name",
         quote(pattern));
  }
  entries_.push_back({std::move(*regex), value});
}

std::optional<double> PatternTable::find(const std::string& module) const {
  InterruptionScope::poll();
  for (const auto& [matches, value] : entries_) {
    if (matches(module)) return value;
  }
  return std::nullopt;
}

LoraSettings::LoraSettings(const EditableJson& config, std::vector<Note>& left_alone) {
  // First, as another kind has other settings.
  for (const auto& entry : config.items()) {
    if (is_set(entry.value())) check_kind(entry.key(), entry.value());
  }
  for (const auto& [key, value] : config.items()) {
    if (!is_set(value)) continue;
    if (key == "r") rank_ = number_in(value, key);
    if (key == "lora_alpha") alpha_ = number_in(value, key);
    if (key == "use_rslora") is_rank_stabilized_ = flag_in(value, key);
    if (key == "fan_in_fan_out") fan_in_fan_out = flag_in(value, key);
    if (key == "use_dora") has_dora = flag_in(value, key);
    if (key == "rank_pattern") ranks_ = patterns_in(value, key);
    if (key == "alpha_pattern") alphas_ = patterns_in(value, key);
    if (key == "modules_to_save") whole_modules_ = texts_in(value, key);
    if (key == "target_parameters") target_parameters = texts_in(value, key);
    if (key == "task_type") task = text_in(value, key);
    if (key == "peft_version") version = text_in(value, key);
    if (key == "trainable_token_indices" && value.is_object()) {
      for (const auto& each : value.items()) tokens_[each.key()] = tokens_in(each.value(), key);
    } else if (key == "trainable_token_indices" || key == "token_indices") {
      tokens_[""] = tokens_in(value, key);
    }
    if (applied_keys.contains(key) || harmless_keys.contains(key)) continue;
    left_alone.push_back(
        {key, "this setting of the adapter is not known, and the adapter is merged without it"});
  }
  // PEFT saves the heads of these tasks whole, whatever the config lists.
  if (Words("SEQ_CLS TOKEN_CLS QUESTION_ANS").contains(task))
    whole_modules_.insert(whole_modules_.end(), {"classifier", "score", "qa_outputs"});
}

double LoraSettings::scale_of(const std::string& module, std::uint64_t rank) const {
  const double expected = ranks_.find(module).value_or(rank_);
  if (expected != static_cast<double>(rank)) {
    fail(
        ErrorCode::corrupt,
        "this module has rank {}, and the adapter's config gives it rank {}. Check that the config "
        "belongs to these tensors",
        rank, expected);
  }
  return alphas_.find(module).value_or(alpha_) /
         (is_rank_stabilized_ ? std::sqrt(expected) : expected);
}

bool LoraSettings::saves_whole(std::string_view tensor) const {
  const std::string name = fmt::format(".{}", tensor);
  return std::ranges::any_of(whole_modules_, [&](const std::string& module) {
    return name.find(module + ".") != std::string::npos;
  });
}

const std::vector<std::uint64_t>* LoraSettings::tokens_of(std::string_view module) const {
  for (const auto& [end, tokens] : tokens_) {
    if (end.empty() || ends_in_module(module, end)) return &tokens;
  }
  return nullptr;
}

bool owns_folder(const Model& adapter) {
  const Input& input = history_of(adapter).input;
  const auto is_wrapped = [](const NamedTensor& entry) {
    return entry.name.starts_with(peft_prefix);
  };
  // A folder of downloads may hold many files, and one config.
  return adapter.folder && (input.is_folder || input.stem == "adapter_model" ||
                            std::ranges::any_of(adapter.checkpoint.tensors, is_wrapped));
}

std::map<std::string, LoraSettings> settings_of(const Model& adapter,
                                                std::vector<Note>& left_alone) {
  std::map<std::string, LoraSettings> settings;
  const auto& metadata = adapter.checkpoint.metadata;
  if (metadata && metadata->contains(diffusers_settings_key)) {
    const EditableJson all =
        parse_editable(metadata->at(diffusers_settings_key), diffusers_settings_key);
    if (!all.is_object()) reject(diffusers_settings_key, "an object");
    std::map<std::string, EditableJson> configs;
    for (const auto& [key, value] : all.items()) {
      const std::size_t end = key.find('.') + 1;
      EditableJson& own =
          configs.try_emplace(key.substr(0, end), EditableJson::object()).first->second;
      append_member(own, key.substr(end), value);
    }
    for (const auto& [prefix, config] : configs) settings.try_emplace(prefix, config, left_alone);
  } else if (const auto config = config_of(adapter)) {
    with_file(config->file(),
              [&] { settings.try_emplace("", editable_copy(*config), left_alone); });
  }
  return settings;
}

std::string base_named_by(const Model& adapter) {
  const auto config = config_of(adapter);
  return config ? std::string(config->text_or(config->root(), "base_model_name_or_path")) : "";
}

}  // namespace tensorkeep::adapters
