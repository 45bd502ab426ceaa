#include "models/derive/components.hpp"

#include "models/derive/history.hpp"
#include "models/derive/map_weights.hpp"
#include "tensorkeep/checksums.hpp"

namespace tensorkeep {
namespace {

/// The files keep their bytes under other names, so their metadata stays true and is kept apart.
Checkpoint with_names(const Checkpoint& checkpoint,
                      const std::function<std::optional<std::string>(const std::string&)>& rename) {
  const auto step = [&](Draft& draft) {
    draft.metadata.reset();
    for (Weight& weight : draft.weights)
      weight.rename([&](const Part&, const Name& name) { return rename(name.text); });
  };
  return map_weights(checkpoint, step).checkpoint;
}

bool is_in_all(const std::vector<Checkpoint>& checkpoints, const Metadata::value_type& pair) {
  return std::ranges::all_of(checkpoints, [&](const Checkpoint& each) {
    if (!each.metadata) return false;
    const auto found = each.metadata->find(pair.first);
    return found != each.metadata->end() && found->second == pair.second;
  });
}

}  // namespace

std::vector<Component> components_of(const Model& model) {
  if (!model.components.empty()) return model.components;
  return {{"", history_of(model).input.stem}};
}

Checkpoint join_components(const std::vector<Component>& components,
                           const std::vector<Checkpoint>& checkpoints) {
  Checkpoint joined;
  Metadata metadata;
  for (std::size_t index = 0; index < components.size(); ++index) {
    const Checkpoint& own = checkpoints[index];
    const std::string prefix = prefix_of(components[index]);
    Checkpoint named = with_names(own, [&](const std::string& name) { return prefix + name; });
    for (const auto& [name, tensor] : named.tensors) joined.tensors.add(name, tensor);
    std::ranges::move(named.quantized, std::back_inserter(joined.quantized));
    std::ranges::move(named.other_scales, std::back_inserter(joined.other_scales));
    for (Skipped& entry : named.skipped) {
      entry.name.insert(0, prefix);
      joined.skipped.push_back(std::move(entry));
    }
    if (!joined.quantization_fault) joined.quantization_fault = own.quantization_fault;

    metadata.merge(named.metadata.value_or(Metadata()));
    for (const auto& pair : own.metadata.value_or(Metadata())) {
      if (is_tie(own.tensors, pair.first, pair.second)) continue;
      // Each file has checksums of its own, so the whole has only the request for them.
      if (pair.first == checksums_key) {
        metadata.emplace(checksums_key, "");
      } else {
        metadata.emplace(is_in_all(checkpoints, pair) ? pair.first : prefix + pair.first,
                         pair.second);
      }
    }
  }
  if (!metadata.empty()) joined.metadata = std::move(metadata);
  return joined;
}

std::optional<Metadata> metadata_within(const Checkpoint& pipeline, const Component& component,
                                        const std::vector<Component>& all) {
  if (!pipeline.metadata) return std::nullopt;
  const std::string prefix = prefix_of(component);
  Metadata own;
  for (const auto& [key, value] : *pipeline.metadata) {
    const auto owns = [&, &name = key](const Component& each) {
      return name.starts_with(prefix_of(each));
    };
    if (key.starts_with(prefix)) {
      if (!is_tie(pipeline.tensors, key, value)) own[key.substr(prefix.size())] = value;
    } else if (std::ranges::none_of(all, owns)) {
      own.emplace(key, value);
    }
  }
  return own;
}

Checkpoint checkpoint_within(const Checkpoint& pipeline, const Component& component,
                             const std::vector<Component>& all) {
  if (component.name.empty()) return pipeline;
  const std::string prefix = prefix_of(component);
  Checkpoint own = with_names(pipeline, [&](const std::string& name) {
    return name.starts_with(prefix) ? std::optional(name.substr(prefix.size())) : std::nullopt;
  });
  Metadata metadata = own.metadata.value_or(Metadata());
  metadata.merge(metadata_within(pipeline, component, all).value_or(Metadata()));
  own.metadata = std::move(metadata);
  own.skipped.clear();
  return own;
}

}  // namespace tensorkeep
