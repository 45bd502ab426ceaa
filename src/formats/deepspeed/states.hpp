#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/state/saved_state.hpp"

// What joining needs of each file. Nothing here refers to the file's structure any more.
namespace tensorkeep::deepspeed {

struct Parameter {
  std::string name;
  Shape shape;
};

/// Where a rank's flat tensor has its piece of a parameter.
struct Fragment {
  std::size_t group = 0;
  std::string name;
  std::uint64_t start = 0;
  std::uint64_t size = 0;

  auto operator<=>(const Fragment&) const = default;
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
  /// Whether `step` grows by one with each step of training.
  bool counts_each_step = false;
  /// What stages 1 and 2 record of the rank's part. Empty if that cannot be relied on.
  std::set<Fragment> fragments;
  /// Whether the release of DeepSpeed may have taken a step of its own to set the optimizer up.
  bool may_have_first_step = false;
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
  /// Modules that the file lists, and whose weights it is known to lack.
  std::vector<std::string> emptied_modules;
  /// The steps that the optimizer has taken, by the engine's count.
  std::optional<std::uint64_t> steps;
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
