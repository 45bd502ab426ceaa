#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "formats/importers.hpp"
#include "tensorkeep/open.hpp"

// Models that lie in several files.
namespace tensorkeep {

/// Whole tensors, listed by a shard index.
Model open_shards(const SourcePtr& index, const Folder& folder, const OpenOptions& options);
/// Parts of tensors, listed by our manifest.
Model open_pieces(const SourcePtr& index, const Folder& folder, const OpenOptions& options);
/// A PyTorch distributed checkpoint.
Model open_distributed(const SourcePtr& index, const Folder& folder, const OpenOptions& options);
/// The files of torch's `HuggingFaceStorageWriter`, which have no index.
Model open_placed_pieces(const std::vector<std::string>& names, const Folder& folder,
                         const OpenOptions& options);

/// One file of any format, and those that it names in `folder`, which may be null.
Model open_one(const SourcePtr& source, const Folder* folder, const OpenOptions& options);

}  // namespace tensorkeep
