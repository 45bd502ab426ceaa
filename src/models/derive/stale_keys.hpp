#pragma once

#include "models/config/words.hpp"
#include "tensorkeep/checkpoint.hpp"

// Each moves keys of the metadata to `skipped`. In a pipeline a key may start with its component,
// so keys are matched by their ends.
namespace tensorkeep {

void remove_listed(Checkpoint& checkpoint, Words keys, const char* reason);
/// For tensors that are stored in another order, or in other files.
void remove_hashes(Checkpoint& checkpoint);
/// Those that no change of the tensors leaves true.
void remove_stale_keys(Checkpoint& checkpoint, bool has_other_types);

}  // namespace tensorkeep
