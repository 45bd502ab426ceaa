#pragma once

#include "formats/state/saved_state.hpp"

// A saved state stores a tied tensor, or a view, once. Only its structure knows the other names.
namespace tensorkeep::state {

/// A key as a part of a name, of at most about `limit` bytes. `position` stands for a key that has
/// no text.
std::string key_text(const Value& key, std::size_t position, std::size_t limit);

/// Adds those names to a saved state's tensors, as long as they take at most `most_bytes`. What
/// cannot be added, even for a malformed structure, is listed in `skipped`, as the stored tensors
/// are still of use.
void add_other_names(Checkpoint& checkpoint, std::uint64_t most_bytes);

/// Undoes that, if the checkpoint still has its structure. Returns the names.
std::vector<std::string> remove_other_names(Checkpoint& checkpoint);

/// For a checkpoint that has taken in `shard`, whose structure is not that of the whole unless all
/// shards have the same.
void settle_structure(Checkpoint& joined, const Checkpoint& shard);

}  // namespace tensorkeep::state
