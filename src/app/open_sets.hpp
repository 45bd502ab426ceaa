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

/// Tied weights and compression make tensors outweigh their files, but not by this much.
inline std::uint64_t default_max_bytes(std::uint64_t stored) {
  return 64 * std::min(stored, std::uint64_t{1} << 56) + (std::uint64_t{1} << 30);
}

/// What an importer found. Throws if a tensor cannot be read, unless the options allow it.
Model model_of(Collector& found, std::string_view format, const std::vector<SourcePtr>& files,
               const OpenOptions& options);

}  // namespace tensorkeep
