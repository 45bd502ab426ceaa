#pragma once

#include <vector>

#include "app/scan/entries.hpp"
#include "formats/collector.hpp"
#include "tensorkeep/location.hpp"

// One file leads a loader to others: shards, a graph's external data, the files of ranks.
namespace tensorkeep::scanning {

Entry entry_in(const FolderPtr& folder, const std::string& name);

/// The file at `path` and those that it leads to. An index of shards gives only its shards.
std::vector<Entry> files_named_by(const Location& path);

}  // namespace tensorkeep::scanning
