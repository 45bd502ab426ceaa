#pragma once

#include <vector>

#include "formats/dtensor/file_sets.hpp"

namespace tensorkeep::dtensor {

/// The sets among these entries of the folder that hold a model's DTensors. Reads a file of each.
std::vector<FileSet> model_sets_in(const Folder& folder, const Listing& listing);

}  // namespace tensorkeep::dtensor
