#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/state/saved_state.hpp"

// What joining needs of each file. Nothing here refers to the file's structure any more.
namespace tensorkeep::deepspeed {

struct Parameter {
  std::string name;
  Shape shape;
};

/// Of one `*_optim_states.pt`.
struct OptimizerState {
  /// The optimizer for BF16 records none, and partitions as stage 1 does.
  std::uint64_t stage = 1;
  std::uint64_t ranks = 0;
  /// The rank's part of the master weights: one flat tensor for each group.
  std::vector<Tensor> groups;
  /// For each group, the gap after each parameter. Empty if there are no gaps.
  std::vector<Shape> gaps;
  /// The optimizer's own count, which tells one save from another. Empty if it keeps none.
  std::optional<double> step;
};

/// Of one `*_model_states.pt`.
struct ModelState {
  /// The module's state dict. In stage 3, its parameters are empty.
  std::vector<NamedTensor> module;
  std::vector<std::string> buffers;
  /// The trained parameters, in the order of the flat tensors.
  std::vector<std::vector<Parameter>> groups;
  /// Empty if they were not recorded, which differs from there being none.
  std::optional<std::vector<Parameter>> frozen;
  /// Each further name of a parameter, and its first.
  std::vector<std::pair<std::string, std::string>> shared;
  /// What is no part of the model.
  std::vector<Skipped> others;
};

/// These throw for a model that is split in another way too.
OptimizerState read_optimizer_state(const state::Value& root);
ModelState read_model_state(const state::Value& root);
/// The rank's part of each of these parameters.
std::vector<Tensor> read_frozen_parts(const state::Value& root,
                                      const std::vector<Parameter>& frozen);

}  // namespace tensorkeep::deepspeed
