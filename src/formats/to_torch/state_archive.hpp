#pragma once

#include <set>

#include "formats/containers/pickle/graph.hpp"
#include "formats/state/saved_state.hpp"
#include "formats/to_torch/archive.hpp"
#include "tensorkeep/report.hpp"

namespace tensorkeep::to_torch {

struct StateArchive {
  Archive archive;
  /// The values that became plain ones.
  std::vector<Note> changed;
  /// What the pickle imports beyond torch's own list, by dotted name.
  pickle::Imports imports;
  /// What torch refuses with `weights_only=True` even after `add_safe_globals`.
  std::set<std::string> needs_full_pickle;
  /// Whether `add_safe_globals` also needs the classes of NumPy's dtypes or generators.
  bool has_unnamed_classes = false;
};

/// Unless it `keeps_classes`, the pickle imports nothing outside a closed list.
StateArchive state_archive(const state::SavedState& state, bool keeps_classes);

}  // namespace tensorkeep::to_torch
