#include "app/weight_sets.hpp"

#include "app/formats.hpp"
#include "app/other_files.hpp"
#include "app/rank_checkpoints.hpp"
#include "app/read_from.hpp"
#include "app/weight_names.hpp"
#include "core/safetensors/shard_names.hpp"
#include "formats/state/saved_state.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/components.hpp"
#include "models/derive/history.hpp"
#include "models/derive/stale_metadata.hpp"
#include "tensorkeep/checksums.hpp"
#include "tensorkeep/shards.hpp"
#include "tensorkeep/steps.hpp"

namespace tensorkeep {
namespace {

/// Whether a file of these tensors has them in the order in which they are listed.
bool is_in_written_order(const TensorMap& tensors) {
  return std::ranges::is_sorted(tensors, [](const NamedTensor& left, const NamedTensor& right) {
    return std::pair(right.tensor.dtype(), std::string_view(left.name)) <
           std::pair(left.tensor.dtype(), std::string_view(right.name));
  });
}

/// New checksums over bytes that nobody has checked would make a damaged input pass as whole.
void drop_checksums(std::optional<Metadata>& metadata, Report& report) {
  if (!has_checksums(metadata)) return;
  std::erase_if(*metadata, [](const auto& pair) { return has_checksums(Metadata{pair}); });
  report.left_alone.push_back({checksums_key,
                               "the input's checksums were not verified, so the output has none. "
                               "To get new ones, open the input with verify=True"});
}

/// Whether it is the flat tensors of a saved state that is named as torch's pickles are.
bool was_state_of_torch(const Model& model) {
  return format_by_ending(history_of(model).input.location.leaf()) == &format_named("torch") &&
         std::ranges::count(model.checkpoint.skipped, state::structure_key, &Skipped::name) > 0;
}

WeightSet set_of(const Model& model, const Component& component, Checkpoint checkpoint,
                 bool is_for_folder, const SaveModelOptions& options, Report& report) {
  WeightSet set{component.name, component.stem};
  for (const auto& [name, tensor] : checkpoint.tensors) {
    set.checkpoint.tensors.add(name, read_from(history_of(model).input.name, tensor));
    set.bytes += tensor.bytes();
  }
  const bool is_merged = !is_for_folder && model.files.size() > 1;
  checkpoint.skipped.clear();
  if (is_merged || (is_for_folder && set.bytes > largest_shard(options)) ||
      !is_in_written_order(checkpoint.tensors))
    remove_hashes(checkpoint);
  for (Skipped& entry : checkpoint.skipped) report.skipped.push_back(std::move(entry));
  set.checkpoint.quantized = std::move(checkpoint.quantized);
  set.checkpoint.quantization_fault = std::move(checkpoint.quantization_fault);

  std::optional<Metadata>& metadata = set.checkpoint.metadata = std::move(checkpoint.metadata);
  if (history_of(model).input.is_unverified && !options.checksum &&
      !has_checksums(options.metadata))
    drop_checksums(metadata, report);
  // Transformers wants to be told the framework.
  const bool is_for_torch = is_for_folder || model.format == "torch" || joins_ranks(model.format) ||
                            was_state_of_torch(model);
  if (!metadata && (is_for_torch || !options.metadata.empty())) metadata.emplace();
  // A key that starts with a component is for that one alone.
  const bool is_component = is_for_folder && !model.components.empty();
  const auto added =
      is_component ? metadata_within({.metadata = options.metadata}, component, model.components)
                   : options.metadata;
  for (const auto& [key, value] : added.value_or(Metadata())) (*metadata)[key] = value;
  if (is_for_torch) metadata->emplace("format", "pt");
  if (options.checksum) request_checksums(metadata);
  return set;
}

void check_components_hold_all(const Model& model) {
  for (const NamedTensor& entry : model.checkpoint.tensors) {
    const auto holds_it = [&](const Component& each) {
      return entry.name.starts_with(prefix_of(each));
    };
    if (model.components.empty() || std::ranges::any_of(model.components, holds_it)) continue;
    throw Error(ErrorCode::invalid_argument,
                "it belongs to no component of the pipeline. Keep the start of each name, or write "
                "one .safetensors file")
        .in_tensor(entry.name)
        .in_file(history_of(model).input.name);
  }
}

}  // namespace

std::uint64_t largest_shard(const SaveModelOptions& options) {
  return options.max_shard_bytes.value_or(ShardOptions().max_shard_bytes);
}

WeightSet whole_set(const Model& model, const SaveModelOptions& options, Report& report) {
  return set_of(model, {}, model.checkpoint, false, options, report);
}

std::vector<WeightSet> component_sets(const Model& model, const SaveModelOptions& options,
                                      Report& report) {
  check_components_hold_all(model);
  const History& history = history_of(model);
  std::vector<WeightSet> sets;
  for (Component& component : components_of(model)) {
    if (component.stem.empty()) {
      const bool has_configs = history.input.is_folder || history.input.files == nullptr;
      component.stem = stem_for_configs(has_configs ? model.folder.get() : nullptr, component.name);
    }
    sets.push_back(set_of(model, component,
                          checkpoint_within(model.checkpoint, component, model.components), true,
                          options, report));
  }
  return sets;
}

std::vector<WeightSet> module_sets(const Model& model, const std::vector<std::string>& modules,
                                   const SaveModelOptions& options, Report& report) {
  const History& history = history_of(model);
  std::vector<WeightSet> sets;
  for (const std::string& path : modules) {
    Model module = open_module(model, path, {.verify = Verify::if_present});
    if (history.dtype) module = cast(module, *history.dtype);
    sets.push_back(set_of(module, {path, history_of(module).input.stem}, module.checkpoint, true,
                          options, report));
    for (const Skipped& entry : module.checkpoint.skipped)
      report.skipped.push_back({path_in(path, entry.name), entry.reason, entry.is_tensor});
    for (const Note& note : history_of(module).left_alone)
      report.left_alone.push_back({path_in(path, note.name), note.reason});
    report.unsafe_imports.insert(report.unsafe_imports.end(), module.unsafe_imports.begin(),
                                 module.unsafe_imports.end());
    report.copied.push_back(path_in(path, single_file_name_for(sets.back().stem)));
  }
  return sets;
}

}  // namespace tensorkeep
