#pragma once

#include <string>
#include <vector>

#include "models/config/model_files.hpp"
#include "models/derive/layer_stacks.hpp"

namespace tensorkeep {

/// Makes a config's number of layers, and its settings for each layer, follow a step. It reports
/// the settings that cannot, and gaps in the layers' numbers. Returns the changed stacks whose
/// count it found in the config.
std::vector<const LayerStack*> follow_layers(FolderEdit& edit, const std::string& config,
                                             const std::vector<LayerStack>& stacks);

}  // namespace tensorkeep
