#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/model.hpp"

// A pipeline is one checkpoint, whose names and metadata keys start with their components. A key
// that all components agree on has no prefix.
namespace tensorkeep {

/// Empty for the component with no name, which a model that is no pipeline has.
inline std::string prefix_of(const Component& component) {
  return component.name.empty() ? "" : component.name + ".";
}

/// Never empty.
std::vector<Component> components_of(const Model& model);

/// `checkpoints` follows `components`.
Checkpoint join_components(const std::vector<Component>& components,
                           const std::vector<Checkpoint>& checkpoints);

/// One component's tensors and metadata, under the names that its own files have.
Checkpoint checkpoint_within(const Checkpoint& pipeline, const Component& component,
                             const std::vector<Component>& all);
/// Without the ties that have a prefix.
std::optional<Metadata> metadata_within(const Checkpoint& pipeline, const Component& component,
                                        const std::vector<Component>& all);

}  // namespace tensorkeep
