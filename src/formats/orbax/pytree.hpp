#pragma once

#include <string>

#include "formats/collector.hpp"

// One tree of arrays. `path` leads to its folder: it is empty, or ends with a slash.
namespace tensorkeep::orbax {

bool has_file(const Listing& listing, std::string_view name);

/// Whether the folder has one of the files that Orbax writes for a tree.
bool has_pytree_marks(const Folder& folder, const std::string& path, const Listing& listing);
/// The same, or whether it has zarr arrays.
bool is_pytree(const Folder& folder, const std::string& path, const Listing& listing);

/// Adds its arrays, with names below `root`. The cache is `ZarrOptions::inner_cache`.
void import_pytree(const std::string& path, const std::string& root, Collector& out,
                   const std::shared_ptr<DecodeCache>& inner_cache);

}  // namespace tensorkeep::orbax
