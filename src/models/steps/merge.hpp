#pragma once

#include <vector>

#include "tensorkeep/steps.hpp"

namespace tensorkeep {

/// What `merge_models` was given. The modules in subfolders are merged alike as they are saved.
struct Merging {
  std::vector<Model> models;
  MergeOptions options;
};

/// The weight of each of `count` models. Throws if the options do not fit so many.
std::vector<double> merge_weights(const MergeOptions& options, std::size_t count);

/// Takes back a merge's advice to choose a dtype, once one is chosen.
void withdraw_narrowing(Model& model);

}  // namespace tensorkeep
