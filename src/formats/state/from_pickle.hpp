#pragma once

#include "formats/format.hpp"

namespace tensorkeep::state {

/// Describes a file of `torch.save`, or a plain pickle, as a saved state: the collector's
/// checkpoint gets the tensors and the two keys of metadata. No tensor's values are read.
void import_pickle_as_state(const SourcePtr& source, Collector& out);

}  // namespace tensorkeep::state
