#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tensorkeep/source.hpp"

namespace tensorkeep::adapters {

/// Where the outputs of an adapted module, or some of them, lie in the base.
struct Landing {
  /// The names in the base of the weight, and of its bias, which need not exist.
  std::string weight;
  std::string bias = {};
  /// Which of the module's outputs, where the base stores a fused projection in parts.
  std::optional<Range> outputs = {};
  /// The first of the weight's outputs that they are, where the base fuses several projections.
  /// If empty, they must be all of its outputs.
  std::optional<std::uint64_t> first_output = {};
  /// The base stores the weight as [inputs, outputs].
  bool has_inputs_first = false;
};

}  // namespace tensorkeep::adapters
