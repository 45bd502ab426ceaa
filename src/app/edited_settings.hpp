#pragma once

#include <string>

#include "tensorkeep/save_model.hpp"

// What a save must know of the settings that steps have changed, or could not change.
namespace tensorkeep {

/// Whether a file of the model is a config that differs from the input's in more than its dtype, so
/// that the input's weights and the model's would each be misread with the other's.
bool describes_other_weights(const Model& model, const std::string& name);

/// The keys of a GGUF input do not follow its layers. Warns if they no longer count them.
void check_block_count(const Model& exported, const Metadata& given, Report& report);

}  // namespace tensorkeep
