#include "models/derive/layer_settings.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/base/text.hpp"
#include "models/config/words.hpp"

namespace tensorkeep {
namespace {

/// A list, or a text, with an entry for each layer.
constexpr Words settings_per_layer =
    "layer_types mlp_layer_types layers_block_type no_rope_layers moe_layer_freq attn_type_list "
    "hybrid_override_pattern sliding_window_pattern sliding_windows intermediate_size "
    "activation_sparsity_pattern block_configs num_attention_heads_per_layer "
    "num_key_value_heads_per_layer";
/// A list of some layers' numbers.
constexpr Words layer_selections =
    "mlp_only_layers moe_layers cross_attention_layers attn_layer_indices full_attn_idxs "
    "fullatt_block_indexes";
/// How many layers at the start are of another kind.
constexpr Words leading_counts = "first_k_dense_replace num_dense_layers max_window_layers";
/// Every so many layers, one is of another kind.
constexpr Words attention_periods =
    "sliding_window_pattern _sliding_window_pattern full_attention_interval "
    "global_attn_every_n_layers";
constexpr Words other_periods =
    "no_rope_layer_interval decoder_sparse_step moe_layer_freq interleave_moe_layer_step "
    "attn_layer_period expert_layer_period";

/// The parts of keys that have "layer" or a list in them, and do not go by a layer's number.
constexpr Words unnumbered_parts =
    "norm drop token architectures layer_scale _layer_offset num_nextn_predict_layers mtp "
    "hidden_layers encoder_layers decoder_layers n_layer num_layers num_single_layers "
    "per_layer_input";

/// A family whose layers attend fully at the end of each period, unless it has `layer_types`.
struct ImpliedTypes {
  std::string_view model_type;
  const char* period_key;
  std::size_t period;
  const char* other_type;
};
constexpr auto implied_types = std::to_array<ImpliedTypes>({
    {"gemma2", "", 2, "sliding_attention"},
    {"gpt_oss", "", 2, "sliding_attention"},
    {"olmo3", "", 4, "sliding_attention"},
    {"gemma3_text", "sliding_window_pattern", 6, "sliding_attention"},
    {"cohere2", "sliding_window_pattern", 4, "sliding_attention"},
    {"qwen3_next", "full_attention_interval", 4, "linear_attention"},
});

bool is_in_use(const EditableJson& value) {
  return !value.empty() && value != 0 && value != false && !value.is_number_float();
}

class LayerFollower {
 public:
  LayerFollower(EditableJson& section, const LayerSources& sources)
      : section_(section), sources_(sources) {}

  LayerSettings run() {
    write_out_types();
    for (const auto& [key, value] : section_.items()) {
      if (is_in_use(value) && !follow(key, value)) result_.doubtful.push_back(key);
    }
    return std::move(result_);
  }

 private:
  bool has_list(const char* key) const {
    const auto found = section_.find(key);
    return found != section_.end() && found->is_array();
  }

  bool keeps_period(std::size_t period) const {
    for (std::size_t number = 0; number < sources_.numbers.size(); ++number) {
      if (number % period != sources_.numbers[number] % period) return false;
    }
    return true;
  }

  void write_out_types() {
    const auto type = section_.find("model_type");
    if (type == section_.end() || !type->is_string() || has_list("layer_types")) return;
    const auto* implied =
        std::ranges::find(implied_types, type->get<std::string>(), &ImpliedTypes::model_type);
    if (implied == implied_types.end()) return;
    std::size_t period = implied->period;
    if (const auto own = section_.find(implied->period_key); own != section_.end()) {
      if (!is_json_count(*own) || *own == 0) return;
      period = own->get<std::size_t>();
    }
    result_.tells_layers_apart = true;
    if (keeps_period(period)) return;
    EditableJson types = EditableJson::array();
    for (std::size_t number = 1; number <= sources_.old_count; ++number)
      types.push_back(number % period == 0 ? "full_attention" : implied->other_type);
    section_["layer_types"] = std::move(types);
  }

  /// False if the setting may no longer be right.
  bool follow(const std::string& key, EditableJson& value) {
    if (is_json_count(value) && leading_counts.contains(key)) return follow_leading(value);
    if (is_json_count(value) && attention_periods.contains(key))
      return has_list("layer_types") || follow_period(value);
    if (is_json_count(value) && other_periods.contains(key)) {
      return (key == "no_rope_layer_interval" && has_list("no_rope_layers")) ||
             (key == "interleave_moe_layer_step" && has_list("moe_layers")) || follow_period(value);
    }
    if (value.is_object() && key == "per_layer_config") return follow_overrides(value);
    if (value.is_array() && layer_selections.contains(key)) return follow_selection(value);
    if (value.is_array() && settings_per_layer.contains(key)) return follow_entries(value);
    if (value.is_string() && settings_per_layer.contains(key)) {
      std::string letters = value.get<std::string>();
      const auto is_ascii = [](unsigned char letter) { return letter < 0x80; };
      if (!std::ranges::all_of(letters, is_ascii)) return false;
      const bool is_certain = follow_entries(letters);
      value = std::move(letters);
      return is_certain;
    }
    if (unnumbered_parts.has_part_of(key) || value.is_string()) return true;
    return !Words("layer indexes indices").has_part_of(key) &&
           !(value.is_array() && value.size() == sources_.old_count);
  }

  template <class Entries>
  bool follow_entries(Entries& entries) {
    if (entries.size() < sources_.old_count) return false;
    const Entries old = entries;
    entries.clear();
    for (const std::size_t source : sources_.numbers) entries.push_back(old[source]);
    // The layers that predict further tokens may have entries too.
    for (std::size_t extra = sources_.old_count; extra < old.size(); ++extra)
      entries.push_back(old[extra]);
    const bool is_uniform =
        std::all_of(old.begin(), old.end(), [&](const auto& entry) { return entry == old[0]; });
    result_.tells_layers_apart |= !is_uniform;
    return is_uniform || !sources_.has_guess;
  }

  bool follow_selection(EditableJson& numbers) {
    std::set<std::size_t> chosen;
    for (const EditableJson& number : numbers) {
      if (!is_json_count(number)) return false;
      chosen.insert(number.get<std::size_t>());
    }
    numbers.clear();
    for (std::size_t number = 0; number < sources_.numbers.size(); ++number) {
      if (chosen.contains(sources_.numbers[number])) numbers.push_back(number);
    }
    result_.tells_layers_apart = true;
    return !sources_.has_guess;
  }

  /// An object whose keys are some layers' numbers.
  bool follow_overrides(EditableJson& overrides) {
    std::map<std::size_t, const EditableJson*> by_number;
    for (const auto& [key, value] : overrides.items()) {
      const auto number = parse_count(key);
      if (!number) return false;
      by_number[*number] = &value;
    }
    EditableJson followed = EditableJson::object();
    for (std::size_t number = 0; number < sources_.numbers.size(); ++number) {
      if (const auto found = by_number.find(sources_.numbers[number]); found != by_number.end())
        append_member(followed, std::to_string(number), *found->second);
    }
    overrides = std::move(followed);
    result_.tells_layers_apart = true;
    return !sources_.has_guess;
  }

  bool follow_leading(EditableJson& value) {
    const auto count = value.get<std::size_t>();
    const auto is_leading = [&](std::size_t source) { return source < count; };
    if (!std::ranges::is_partitioned(sources_.numbers, is_leading)) return false;
    const auto now = static_cast<std::size_t>(std::ranges::count_if(sources_.numbers, is_leading));
    value = count > sources_.old_count ? std::max(count, now) : now;
    if (count >= sources_.old_count) return true;
    result_.tells_layers_apart = true;
    return !sources_.has_guess;
  }

  bool follow_period(const EditableJson& value) {
    result_.tells_layers_apart |= value != 1;
    return keeps_period(value.get<std::size_t>());
  }

  EditableJson& section_;
  const LayerSources& sources_;
  LayerSettings result_;
};

}  // namespace

LayerSettings follow_layer_settings(EditableJson& section, const LayerSources& sources) {
  return LayerFollower(section, sources).run();
}

}  // namespace tensorkeep
