#pragma once

#include <functional>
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
  /// A leaf with which it had a part of its memory in common, and has none now.
  std::optional<std::size_t> parted_from = {};
};

/// One for each leaf. Ties and views follow the rules of the redirected `torch.save`, which are in
/// python/tensorkeep/torch/_state_layouts.py. So a stretch of a storage may be stored in the place
/// of its tensors: it is added to `leaves`, under a name that `unique_name` gives.
std::vector<LeafLayout> describe_layouts(
    std::vector<NamedLeaf>& leaves, const std::function<std::string(std::string)>& unique_name);

}  // namespace tensorkeep::state::unpickling
