#pragma once

#include "formats/collector.hpp"
#include "formats/dtensor/file_sets.hpp"

namespace tensorkeep::dtensor {

/// Gives the collector the whole tensors of these files of its folder.
void join_files(const FileSet& set, Collector& out);

}  // namespace tensorkeep::dtensor
