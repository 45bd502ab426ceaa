#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "formats/format.hpp"

namespace tensorkeep::state {

struct PickledState {
  /// Where the checkpoint ends in its source. Another may follow it.
  std::uint64_t end = 0;
  /// False for a plain pickle.
  bool is_of_torch = false;
  /// What its `instance` and `global` nodes name, such as "argparse:Namespace".
  std::set<std::string> names;
};

/// Describes a file of `torch.save`, or a plain pickle, as a saved state: the collector's
/// checkpoint gets the tensors and the two keys of metadata. No tensor's values are read.
PickledState import_pickle_as_state(const SourcePtr& source, Collector& out);

}  // namespace tensorkeep::state
