#pragma once

#include <set>
#include <string>

#include "formats/collector.hpp"
#include "formats/torch/storage.hpp"

namespace tensorkeep::state::unpickling {

struct Structure {
  /// One node, as JSON.
  std::string text;
  /// The lowest that has all its nodes.
  unsigned version = 1;
  /// What its `instance` and `global` nodes name.
  std::set<std::string> names;
};

/// The collector gets the tensors that the structure names. `find_storage` is empty for a plain
/// pickle.
Structure translate(const pickle::Graph& graph, const torch::FindStorage& find_storage,
                    Collector& out);

}  // namespace tensorkeep::state::unpickling
