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

/// The stored tensors that no node names, other than equal copies under those other names.
std::vector<std::string> stray_tensors(const SavedState& state);

/// For a checkpoint that was joined from `shards`. If all have the same structure, it gets its
/// other names, and otherwise it has no structure. Without `most_bytes`, its size sets the limit.
void settle_structure(Checkpoint& joined, const std::vector<const Checkpoint*>& shards,
                      std::optional<std::uint64_t> most_bytes);

}  // namespace tensorkeep::state
