#pragma once

#include "models/derive/map_weights.hpp"
#include "models/derive/stale_keys.hpp"

// Metadata that describes the tensors, and so can stop being true.
namespace tensorkeep {

/// Changes it to match the result of a step, or moves it to `skipped`.
void update_metadata(const Checkpoint& input, Mapped& result);

}  // namespace tensorkeep
