#include "app/edited_settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/base/text.hpp"
#include "core/io/read_text.hpp"
#include "models/config/editable_json.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/history.hpp"
#include "models/derive/layer_stacks.hpp"

namespace tensorkeep {
namespace {

void erase_dtypes(EditableJson& json) {
  if (!json.is_object()) return;
  json.erase("dtype");
  json.erase("torch_dtype");
  for (EditableJson& value : json) erase_dtypes(value);
}

std::string settings_but_dtype(const Source& file) {
  EditableJson json = parse_editable(read_text(file), "the config");
  erase_dtypes(json);
  return json_text(json);
}

std::set<std::size_t> block_numbers(const Checkpoint& checkpoint) {
  std::set<std::size_t> numbers;
  for (const NamedTensor& entry : checkpoint.tensors) {
    const auto layer = as_layer_name(entry.name);
    if (layer && layer->stack == "blk") numbers.insert(layer->number);
  }
  return numbers;
}

}  // namespace

bool describes_other_weights(const Model& model, const std::string& name) {
  if (Location(name).leaf() != config_name) return false;
  const auto old = history_of(model).input.files->open_if_there(name);
  return old && settings_but_dtype(*old) != settings_but_dtype(*model.folder->open(name));
}

void check_block_count(const Model& exported, const Metadata& given, Report& report) {
  const auto& metadata = exported.checkpoint.metadata;
  if (report.format != "gguf" || !metadata || !metadata->contains("general.architecture")) return;
  const std::string key = metadata->at("general.architecture") + ".block_count";
  const std::set<std::size_t> numbers = block_numbers(exported.checkpoint);
  if (!metadata->contains(key) || numbers.empty()) return;

  const auto count = parse_count((given.contains(key) ? given : *metadata).at(key));
  const auto is_renamed = [](const ConvertedTensor& each) { return each.name != each.input_name; };
  const bool may_have_fewer =
      report.deselected > 0 || std::ranges::any_of(report.tensors, is_renamed);
  if (!count || (*numbers.rbegin() < *count && (numbers.size() == *count || !may_have_fewer)))
    return;
  report.left_alone.push_back(
      {key, fmt::format("it is {}, and the model has {} layers, numbered up to {}. Number them "
                        "from 0, and set this key with --metadata",
                        *count, numbers.size(), *numbers.rbegin())});
}

}  // namespace tensorkeep
