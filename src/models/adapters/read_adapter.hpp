#pragma once

#include <vector>

#include "models/adapters/update.hpp"
#include "tensorkeep/model.hpp"

namespace tensorkeep::adapters {

struct Adapter {
  /// Their shapes fit the base's.
  std::vector<Update> updates;
  /// Settings and tensors that have no effect on the result, and are not known to be harmless.
  std::vector<Note> left_alone;
};

/// Whether the model's tensors are named as those of an adapter.
bool is_adapter(const Model& model);

/// What the adapter's config calls its base; empty if it names none. It is text from a file, for
/// messages only.
std::string base_named_by(const Model& adapter);

/// Uses only the names and shapes of `base`, which has floats, and its config. Throws for a kind of
/// adapter that is not applied, and for a tensor that has no place or the wrong shape.
Adapter read_adapter(const Model& adapter, const Model& base);

}  // namespace tensorkeep::adapters
