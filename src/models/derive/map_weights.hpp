#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "models/weights/weight.hpp"
#include "tensorkeep/report.hpp"

namespace tensorkeep {

/// What a step changes. Whatever it does not touch is carried.
struct Draft {
  std::vector<Weight> weights;
  /// Without the tied names, which the weights have.
  std::optional<Metadata> metadata;
  std::vector<Skipped> skipped;
  std::optional<Error> quantization_fault;
  std::vector<Note> left_alone;
  std::vector<Note> changed;
  /// A step that renames says here what any name would become, for those that only a config has.
  std::function<std::optional<std::string>(const std::string&)> rename;
  /// Otherwise the tensors stay in the input's order, which is the fastest to read.
  bool has_own_order = false;
};

/// One name of a weight in the float model.
struct Move {
  std::string before;
  /// Empty if the weight, or this name of it, is left out.
  std::optional<std::string> after;
};

struct Mapped {
  Checkpoint checkpoint;
  /// The step's own draft. Its `weights` are as the step left them.
  Draft draft;
  /// For each tensor, its part in the draft.
  std::vector<const Part*> parts;
  /// One for every name of every weight; empty if none changed.
  std::vector<Move> moves;
};

/// The one way to derive a checkpoint from another. After `step`, it fills in the tensors and the
/// quantized weights, records the tied names, and changes or removes the metadata that describes
/// tensors. Throws if two tensors would have one name.
Mapped map_weights(const Checkpoint& input, const std::function<void(Draft&)>& step);

}  // namespace tensorkeep
