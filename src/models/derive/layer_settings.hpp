#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "models/config/editable_json.hpp"

namespace tensorkeep {

/// Whether it is a whole number from 0. Those that were parsed are signed.
inline bool is_json_count(const EditableJson& value) {
  return value.is_number_integer() && value >= 0;
}

/// Which of the old layers each layer takes its settings from.
struct LayerSources {
  std::size_t old_count = 0;
  /// Each is below `old_count`.
  std::vector<std::size_t> numbers;
  /// Some layer is new, and is given the settings of a neighbour.
  bool has_guess = false;
};

struct LayerSettings {
  /// Whether the config has a setting that tells layers apart.
  bool tells_layers_apart = false;
  /// The keys that may depend on the layers' numbers, and could not be made to follow.
  std::vector<std::string> doubtful;
};

/// Makes the settings that differ among layers follow them. `section` is the object of a config
/// that has their count, which is left as it is.
LayerSettings follow_layer_settings(EditableJson& section, const LayerSources& sources);

}  // namespace tensorkeep
