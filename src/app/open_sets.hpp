#pragma once

#include <string>
#include <vector>

#include "app/joined_files.hpp"
#include "formats/format.hpp"
#include "tensorkeep/open.hpp"

// Models that lie in several files.
namespace tensorkeep {

/// Whole tensors, listed by a shard index.
Model open_shards(const SourcePtr& index, const FolderPtr& folder, const OpenOptions& options);
/// Parts of tensors, listed by our manifest.
Model open_pieces(const SourcePtr& index, const FolderPtr& folder, const OpenOptions& options);
/// A PyTorch distributed checkpoint.
Model open_distributed(const SourcePtr& index, const FolderPtr& folder, const OpenOptions& options);
/// The files of torch's `HuggingFaceStorageWriter`, which have no index.
Model open_placed_pieces(const std::vector<std::string>& names, const Folder& folder,
                         const OpenOptions& options);

/// What an importer found. Throws if a tensor cannot be read, unless the options allow it.
Model model_of(Collector& found, std::string_view format, const OpenOptions& options);

/// A folder that is one model, such as a SavedModel.
Model open_folder(const Format& format, const FolderPtr& folder, const Listing& listing,
                  const OpenOptions& options);

}  // namespace tensorkeep
