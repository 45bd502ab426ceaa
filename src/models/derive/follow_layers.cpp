#include "models/derive/follow_layers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.hpp"
#include "models/config/words.hpp"
#include "models/derive/layer_settings.hpp"

namespace tensorkeep {
namespace {

constexpr Words layer_counts = "num_hidden_layers n_layer n_layers num_layers depth";
/// DeepSeek and GLM number the layers that predict further tokens after the others.
constexpr const char* predictors_key = "num_nextn_predict_layers";
// Names come from a file, and each stack is compared with every other.
constexpr std::size_t most_stacks = 256;

/// Where a config counts the layers of one stack.
struct LayerCount {
  /// Null if the count was not found.
  EditableJson* section = nullptr;
  std::vector<std::string> keys;
  /// Without the layers of `predictors_key`.
  std::size_t count = 0;

  bool shares_key_with(const LayerCount& other) const {
    return section == other.section && std::ranges::find_first_of(keys, other.keys) != keys.end();
  }
};

EditableJson& section_for(EditableJson& config, std::string_view stack) {
  const Words keys = Words("vision visual").has_part_of(stack) ? "vision_config"
                     : Words("audio").has_part_of(stack)       ? "audio_config"
                                                         : "text_config llm_config language_config";
  EditableJson* section = &config;
  keys.any([&](std::string_view key) {
    const auto found = config.find(key);
    if (found != config.end() && found->is_object()) section = &*found;
    return section != &config;
  });
  return *section;
}

LayerCount find_count(EditableJson& config, const LayerStack& stack) {
  EditableJson& section = section_for(config, stack.name);
  const auto number_at = [&](std::string_view key) {
    const auto found = section.find(key);
    return found != section.end() && is_json_count(*found) ? found->get<std::size_t>() : 0;
  };
  std::vector<std::string> keys;
  const auto add_present = [&](Words words) {
    words.each([&](std::string_view key) {
      if (number_at(key) > 0) keys.emplace_back(key);
    });
  };
  const auto [owner, word] = split_module(stack.name);
  if (word == "single_transformer_blocks") add_present("num_single_layers");
  if (owner.ends_with("decoder")) add_present("decoder_layers num_decoder_layers");
  if (keys.empty()) add_present(layer_counts);
  if (owner.ends_with("encoder")) add_present("encoder_layers num_encoder_layers");

  const std::size_t predictors = std::min(number_at(predictors_key), stack.count - 1);
  for (const std::size_t count : {stack.count, stack.count - predictors}) {
    LayerCount found{&section, keys, count};
    std::erase_if(found.keys, [&](const std::string& key) { return number_at(key) != count; });
    if (!found.keys.empty()) return found;
  }
  return {};
}

/// A gap keeps its place and its settings, as a later step may fill it or close it.
LayerSources sources_of(const LayerStack& stack, std::size_t old_count) {
  LayerSources sources{old_count};
  for (const auto& [number, origin] : stack.origins) {
    if (origin && *origin >= old_count) continue;
    while (sources.numbers.size() <= number)
      sources.numbers.push_back(std::min(sources.numbers.size(), old_count - 1));
    if (origin) sources.numbers.back() = *origin;
    sources.has_guess |= !origin;
  }
  return sources;
}

std::string gap_in(const std::string& stack) {
  return fmt::format("the layers of {} have a gap in their numbers", quote(stack));
}

void report_gap(FolderEdit& edit, const std::string& config, const LayerStack& stack) {
  edit.withdraw(config, gap_in(stack.name));
  std::size_t missing = 0;
  while (stack.origins.contains(missing)) ++missing;
  if (missing == stack.origins.size()) return;
  edit.leave_alone(
      config, fmt::format("{0}, so a loader will not find layer {1}. Number them from "
                          "0, as with --rename '{2}.{{}}.={2}.{{#}}.'",
                          gap_in(stack.new_name), missing, split_module(stack.new_name).second));
}

/// The stacks that one count is for, as `num_layers` is for both of T5's.
struct CountedStacks {
  std::vector<const LayerStack*> stacks;
  LayerCount found;
  LayerSources sources;
};

/// Empty if there is no count, or if the stacks that share it end with different numbers of layers.
std::optional<CountedStacks> counted_with(const LayerStack& stack, EditableJson& config,
                                          const std::vector<LayerStack>& all) {
  const LayerCount found = find_count(config, stack);
  if (found.section == nullptr) return std::nullopt;
  CountedStacks group{{&stack}, found, sources_of(stack, found.count)};
  for (const LayerStack& other : all) {
    if (&other == &stack || other.origins.empty()) continue;
    const LayerCount theirs = find_count(config, other);
    if (!found.shares_key_with(theirs)) continue;
    const LayerSources sources = sources_of(other, theirs.count);
    if (sources.numbers.size() != group.sources.numbers.size()) return std::nullopt;
    group.sources.has_guess |= sources.has_guess || sources.numbers != group.sources.numbers;
    group.found.keys.insert(group.found.keys.end(), theirs.keys.begin(), theirs.keys.end());
    group.stacks.push_back(&other);
  }
  return group.sources.numbers.empty() ? std::nullopt : std::optional(std::move(group));
}

void report_kinds(FolderEdit& edit, const std::string& config, const LayerStack& stack,
                  std::size_t count) {
  // The step that closes a gap no longer sees the layers that were there.
  const auto has_new_number = [](const auto& pair) { return pair.second != pair.first; };
  const bool changes_places =
      stack.origins.size() < count || std::ranges::any_of(stack.origins, has_new_number);
  if (!stack.has_kinds || !changes_places) return;
  edit.leave_alone(config, fmt::format("the layers of {} do not all have the same tensors, and "
                                       "no known setting says which has which. Check that a "
                                       "loader expects them under their new numbers",
                                       quote(stack.new_name)));
}

void follow_count(FolderEdit& edit, const std::string& config, const CountedStacks& group) {
  const LayerStack& stack = *group.stacks.front();
  const LayerCount& found = group.found;
  const std::size_t count = group.sources.numbers.size();
  EditableJson& section = *found.section;
  const LayerSettings settings = follow_layer_settings(section, group.sources);
  for (const std::string& key : found.keys) section[key] = count;
  if (found.count < stack.count) {
    section[predictors_key] = std::ranges::count_if(
        stack.origins, [&](const auto& pair) { return pair.second >= found.count; });
  }
  for (const std::string& key : settings.doubtful) {
    edit.leave_alone(config, fmt::format("its setting {} may depend on the layers' numbers, which "
                                         "have changed. Check it",
                                         quote(key)));
  }
  for (const LayerStack* each : group.stacks) {
    if (!settings.tells_layers_apart && found.count == each->count)
      report_kinds(edit, config, *each, count);
    report_gap(edit, config, *each);
  }
}

}  // namespace

std::vector<const LayerStack*> follow_layers(FolderEdit& edit, const std::string& config,
                                             const std::vector<LayerStack>& stacks) {
  std::vector<const LayerStack*> followed;
  if (stacks.size() > most_stacks || std::ranges::none_of(stacks, &LayerStack::is_changed))
    return followed;
  const auto follow_all = [&](EditableJson& json) {
    for (const LayerStack& stack : stacks) {
      if (!stack.is_changed || std::ranges::count(followed, &stack) > 0) continue;
      // Each is looked up afresh, as a new key moves the sections of the config.
      const auto group = counted_with(stack, json, stacks);
      if (!group) continue;
      follow_count(edit, config, *group);
      followed.insert(followed.end(), group->stacks.begin(), group->stacks.end());
    }
  };
  edit.change_json(config, "its number of layers and their settings follow the tensors",
                   follow_all);
  return followed;
}

}  // namespace tensorkeep
