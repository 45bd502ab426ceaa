#pragma once

#include <string>
#include <vector>

#include "tensorkeep/save_model.hpp"

namespace tensorkeep {

/// The tensors of one file, or of one set of shards.
struct WeightSet {
  /// Empty for the top of the output.
  std::string subfolder;
  std::string stem;
  Checkpoint checkpoint;
  std::uint64_t bytes = 0;
};

/// The whole model, for one file. What cannot stay in the metadata is added to `report`.
WeightSet whole_set(const Model& model, const SaveModelOptions& options, Report& report);

/// One set for each component.
std::vector<WeightSet> component_sets(const Model& model, const SaveModelOptions& options,
                                      Report& report);
/// One for each of `OtherFiles::modules`, which are opened now.
std::vector<WeightSet> module_sets(const Model& model, const std::vector<std::string>& modules,
                                   const SaveModelOptions& options, Report& report);

std::uint64_t largest_shard(const SaveModelOptions& options);

}  // namespace tensorkeep
