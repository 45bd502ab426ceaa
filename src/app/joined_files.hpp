#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tensorkeep/model.hpp"

// What opening shards takes, with every format or with safetensors alone.
namespace tensorkeep {

inline constexpr unsigned headers_in_flight = 16;
/// Up to so many stay open however busy the process is, so they can be renamed or saved over.
inline constexpr std::size_t few_shards = 32;
/// How often a model is opened anew, because a save replaced its index meanwhile.
inline constexpr int attempts_beside_a_save = 5;

/// One file of any format in this build, and those that it names in `folder`, which may be null.
Model open_one(const std::shared_ptr<const Source>& source,
               const std::shared_ptr<const Folder>& folder, const OpenOptions& options);

/// Opens the files that an index lists, in parallel, and makes one checkpoint of theirs.
Model open_joined(const std::vector<std::string>& names, const Folder& folder,
                  const OpenOptions& options,
                  const std::function<Checkpoint(const std::vector<Checkpoint>&)>& join);

/// Whether a safetensors file with this metadata has checksums, and not only the request for them.
bool stores_checksums(const std::optional<Metadata>& metadata);

}  // namespace tensorkeep
