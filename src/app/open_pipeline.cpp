#include "app/open_pipeline.hpp"

#include <set>

#include "app/model_folder.hpp"
#include "app/weight_names.hpp"
#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "models/config/model_config.hpp"
#include "models/config/model_files.hpp"
#include "models/derive/components.hpp"
#include "models/derive/history.hpp"
#include "models/schemes/recognise.hpp"

namespace tensorkeep {
namespace {

bool has_weights(const Listing& listing) {
  return std::ranges::any_of(listing, [](const FolderEntry& entry) {
    return !stem_of(entry.name).empty() || entry.name.ends_with(".safetensors") ||
           is_foreign_weights_name(entry.name);
  });
}

/// A tokenizer or a scheduler has no `config.json`.
void report_missing_weights(const Folder& folder, const std::vector<std::string>& components,
                            Model& model) {
  if (!folder.open_if_there(pipeline_index_name)) return;
  for (const std::string& name : listed_subfolders(folder)) {
    if (std::ranges::count(components, name) > 0) continue;
    const Listing files = folder.list(name);
    if (!files.empty() && find_entry(files, config_name) == nullptr) continue;
    History& history = change_history(model);
    history.input.missing_components.push_back(name);
    history.left_alone.push_back(
        {name, "the pipeline lists this component, and its weights or its files are missing"});
  }
}

}  // namespace

std::vector<std::string> components_in(const Folder& folder, const Listing& listing) {
  const auto has = [&](std::string_view name) { return find_entry(listing, name) != nullptr; };
  // Sentence Transformers may keep every module in a subfolder, but mostly has a model at the top.
  const bool has_own_model = has(manifest_name) || has(distributed_index_name) ||
                             std::ranges::any_of(main_weight_names(), has);
  if (has_own_model ||
      !(has(pipeline_index_name) || (has("modules.json") && !has_weights(listing))))
    return {};
  std::vector<std::string> names = listed_subfolders(folder);
  std::erase_if(names, [&](const std::string& name) {
    if (has_weights(folder.list(name))) return false;
    // Over HTTP, a listing has no variants.
    return folder.lists_everything() || !folder.open_if_there(path_in(name, config_name)) ||
           !has(pipeline_index_name);
  });
  return names;
}

Model open_pipeline(const Place& location, const Folder& folder,
                    const std::vector<std::string>& components, const OpenOptions& options) {
  Model pipeline;
  History history;
  std::vector<Checkpoint> checkpoints;
  std::set<std::string> unsafe_imports;
  std::vector<std::string> without_variant;
  for (const std::string& name : components) {
    const Place place = location.inner(name);
    OpenOptions own = options;
    own.decode_torch_tensors |= options.dequantize;
    own.dequantize = false;
    if (!own.variant.empty() && !find_variant_in(*place.folder(), own.variant)) {
      own.variant.clear();
      without_variant.push_back(name);
    }
    Model model = open_component(place, own);
    const History& opened = history_of(model);
    pipeline.components.push_back({name, opened.input.stem});
    if (pipeline.format.empty() || model.format == "torch") pipeline.format = model.format;
    pipeline.files.insert(pipeline.files.end(), model.files.begin(), model.files.end());
    unsafe_imports.insert(model.unsafe_imports.begin(), model.unsafe_imports.end());
    for (const Note& note : opened.left_alone)
      history.left_alone.push_back({path_in(name, note.name), note.reason});
    checkpoints.push_back(std::move(model.checkpoint));
  }
  if (without_variant.size() == components.size()) {
    throw make_error(ErrorCode::not_found,
                     "no component of the pipeline has the variant {}. Leave it out",
                     quote(options.variant))
        .known_as(no_such_variant);
  }
  for (const std::string& name : without_variant) {
    history.left_alone.push_back(
        {name, fmt::format("this component has no variant {}, so its main weights are taken",
                           quote(options.variant))});
  }
  pipeline.checkpoint = join_components(pipeline.components, checkpoints);
  pipeline.unsafe_imports.assign(unsafe_imports.begin(), unsafe_imports.end());
  pipeline.history = std::make_shared<History>(std::move(history));
  report_missing_weights(folder, components, pipeline);
  return pipeline;
}

bool restore_components(Model& model) {
  const TensorMap& tensors = model.checkpoint.tensors;
  std::vector<Component> components;
  std::size_t count = 0;
  for (const std::string& name : listed_subfolders(*model.folder)) {
    const auto own = static_cast<std::size_t>(std::ranges::count_if(
        tensors,
        [prefix = name + "."](const auto& entry) { return entry.name.starts_with(prefix); }));
    if (own > 0) components.push_back({name, ""});
    count += own;
  }
  if (components.empty() || count != tensors.size()) return false;

  std::vector<Checkpoint> checkpoints;
  for (const Component& component : components) {
    checkpoints.push_back(checkpoint_within(model.checkpoint, component, components));
    recognise_quantized(checkpoints.back(), subfolder(model.folder, component.name).get());
  }
  std::vector<Skipped> skipped = std::move(model.checkpoint.skipped);
  model.checkpoint = join_components(components, checkpoints);
  model.checkpoint.skipped = std::move(skipped);
  model.components = std::move(components);
  return true;
}

}  // namespace tensorkeep
