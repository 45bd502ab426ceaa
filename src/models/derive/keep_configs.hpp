#pragma once

#include "tensorkeep/model.hpp"

namespace tensorkeep {

/// Reads the configs of the model's input now, as local weights stay readable once a save has
/// replaced them and their configs. It does nothing for a remote input, whose weights do not.
void keep_configs(const Model& model);

}  // namespace tensorkeep
