#include "models/derive/derive.hpp"

#include "core/base/fail.hpp"
#include "models/config/model_config.hpp"
#include "models/derive/components.hpp"
#include "models/derive/follow_names.hpp"
#include "models/derive/keep_configs.hpp"

namespace tensorkeep {
namespace {

std::vector<Origin> origins_after(const Model& model, const Mapped& mapped) {
  std::vector<Origin> origins;
  origins.reserve(mapped.parts.size());
  for (const Part* part : mapped.parts) {
    Origin& origin = origins.emplace_back(origin_of(model, part->origin));
    origin.name = part->name();
    if (part->is_new) origin = {part->name(), part->name()};
    // An encoder reads its input more than once, so earlier counts would be too high.
    if (part->tally) origin = {part->name(), std::move(origin.input_name), {}, part->tally};
    if (part->losses) origin.losses.push_back(part->losses);
  }
  return origins;
}

/// The moves of one component, under the names that its own files have.
std::vector<Move> moves_within(const std::vector<Move>& moves, const std::string& prefix,
                               const std::string& new_prefix) {
  std::vector<Move> own;
  for (const auto& [before, after] : moves) {
    if (!before.starts_with(prefix)) continue;
    Move& move = own.emplace_back(Move{before.substr(prefix.size())});
    if (after && after->starts_with(new_prefix)) move.after = after->substr(new_prefix.size());
  }
  return own;
}

void follow_within(Model& result, const std::string& subfolder, const Mapped& mapped,
                   const std::string& prefix, const std::string& new_prefix) {
  ModuleMoves::Rename rename;
  if (mapped.draft.rename) {
    rename = [=, whole = mapped.draft.rename](const std::string& name) {
      const auto renamed = whole(prefix + name);
      return renamed && renamed->starts_with(new_prefix)
                 ? std::optional(renamed->substr(new_prefix.size()))
                 : std::nullopt;
    };
  }
  result.folder = edited(
      result.folder, [=, moves = moves_within(mapped.moves, prefix, new_prefix)](FolderEdit& edit) {
        follow_names(edit, subfolder, moves, rename);
      });
}

void leave_out(Model& result, const std::string& component) {
  result.folder = edited(result.folder, [component](FolderEdit& edit) {
    edit.remove(component, "none of its weights is left");
    edit.change_json(
        pipeline_index_name, "it lists no component whose weights are left out",
        [&](EditableJson& index) { index[component] = EditableJson::array({nullptr, nullptr}); });
    edit.leave_alone(component,
                     "none of its weights is left, so the pipeline loads only if this "
                     "component is optional, or is passed to `from_pretrained`");
  });
}

void follow_components(const Model& model, const Mapped& mapped, Model& result, History& history) {
  result.components.clear();
  bool has_prefixes = false;
  for (const Component& component : model.components) {
    const std::string prefix = prefix_of(component);
    bool is_left = false;
    for (const auto& [before, after] : mapped.moves) {
      if (!after || !before.starts_with(prefix)) continue;
      is_left = true;
      has_prefixes |= after->starts_with(prefix);
    }
    if (is_left) result.components.push_back(component);
  }

  // One component that has lost its prefix is a model by itself.
  if (result.components.size() == 1 && !has_prefixes) {
    const Component only = result.components.front();
    result.components.clear();
    result.checkpoint.metadata = metadata_within(result.checkpoint, only, model.components);
    result.folder = subfolder(result.folder, only.name);
    history.input.files = subfolder(history.input.files, only.name);
    history.input.folder = history.input.folder / only.name;
    history.input.stem = only.stem;
    return follow_within(result, "", mapped, prefix_of(only), "");
  }
  for (const Component& component : model.components) {
    if (std::ranges::count(result.components, component.name, &Component::name) == 0) {
      leave_out(result, component.name);
    } else {
      follow_within(result, component.name, mapped, prefix_of(component), prefix_of(component));
    }
  }
}

}  // namespace

Model derive(const Model& model, const std::function<void(Draft&)>& step) {
  Mapped mapped =
      with_file(history_of(model).input.name, [&] { return map_weights(model.checkpoint, step); });
  Model result{std::move(mapped.checkpoint),
               model.format,
               model.files,
               model.unsafe_imports,
               model.folder,
               model.components,
               model.history};
  History& history = change_history(result);
  if (!model.history) history.input.format = model.format;
  if (!history.origins) keep_configs(model);
  if (model.format == "gguf" && !history.gguf_tensors)
    history.gguf_tensors = std::make_shared<TensorMap>(model.checkpoint.tensors);
  history.origins = std::make_shared<std::vector<Origin>>(origins_after(model, mapped));
  std::ranges::move(mapped.draft.left_alone, std::back_inserter(history.left_alone));
  std::ranges::move(mapped.draft.changed, std::back_inserter(history.changed));

  if (mapped.moves.empty()) return result;
  if (model.components.empty()) {
    follow_within(result, "", mapped, "", "");
  } else {
    follow_components(model, mapped, result, history);
  }
  return result;
}

}  // namespace tensorkeep
