#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/derive/map_weights.hpp"

// The numbered layers among a model's names, and what a step did to them.
namespace tensorkeep {

/// "model.layers.3.mlp.weight" is "mlp.weight" in layer 3 of the stack "model.layers".
struct LayerName {
  std::string_view stack;
  std::size_t number;
  std::string_view rest;
};

std::optional<LayerName> as_layer_name(std::string_view name);

/// A weight that a step added.
struct Addition {
  std::string name;
  /// The weight that it is a copy of, if there is one.
  std::optional<std::string> original;
};

struct LayerStack {
  std::string name;
  std::string new_name;
  /// One more than the highest number before the step.
  std::size_t count = 0;
  /// For each number after the step, the layer's number before it; none for a new layer.
  std::map<std::size_t, std::optional<std::size_t>> origins;
  /// Whether the layers have other numbers, or other places, than they had.
  bool is_changed = false;
  /// Whether some layers had tensors that others lacked.
  bool has_kinds = false;
  /// How many of its weights went with a whole layer that was left out or given another number.
  std::size_t moved_with_layers = 0;
};

/// `moves` has every weight from before the step.
std::vector<LayerStack> layer_stacks(const std::vector<Move>& moves,
                                     const std::vector<Addition>& additions);

}  // namespace tensorkeep
