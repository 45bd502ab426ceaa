#pragma once

#include "formats/format.hpp"

namespace tensorkeep {

/// The zip, stream and tar layouts, and TorchScript.
void import_torch(const SourcePtr& source, Collector& out);
/// A PyTorch distributed checkpoint, from its `.metadata`.
void import_distributed(const SourcePtr& index, Collector& out);

}  // namespace tensorkeep
