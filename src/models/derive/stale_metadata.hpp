#pragma once

#include "models/derive/map_weights.hpp"

// Metadata that describes the tensors, and so can stop being true.
namespace tensorkeep {

/// Changes it to match the result of a step, or moves it to `skipped`.
void update_metadata(const Checkpoint& input, Mapped& result);

/// For tensors that are stored in another order, or in other files.
void remove_hashes(Checkpoint& checkpoint);

}  // namespace tensorkeep
