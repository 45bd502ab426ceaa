#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/state/from_pickle_tensors.hpp"

namespace tensorkeep::state::unpickling {

struct NamedLeaf {
  std::string name;
  Leaf leaf;
};

/// Where a leaf's values are in the file.
struct LeafLayout {
  /// The leaf whose values are stored: this one, or one that it is the same as or lies inside.
  std::size_t stored = 0;
  /// The `strides` and `view` fields of its node, each after a comma.
  std::string fields;
};

/// One for each leaf. Ties and views follow the rules of `save_state`, which are in
/// python/tensorkeep/torch/_state_layouts.py.
std::vector<LeafLayout> describe_layouts(std::span<const NamedLeaf> leaves);

}  // namespace tensorkeep::state::unpickling
