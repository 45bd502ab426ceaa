#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/place.hpp"
#include "tensorkeep/open.hpp"

namespace tensorkeep {

/// The subfolders that hold the weights of a pipeline; empty if the folder is none.
std::vector<std::string> components_in(const Folder& folder, const Listing& listing);

/// Each of `components` as a model of its own, joined under its name.
Model open_pipeline(const Place& location, const Folder& folder,
                    const std::vector<std::string>& components, const OpenOptions& options);

/// For a model in pieces, which `split` may have made of a pipeline: gives it its components again.
/// False if it is none.
bool restore_components(Model& model);

}  // namespace tensorkeep
