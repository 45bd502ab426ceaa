#pragma once

#include <string>
#include <vector>

#include "formats/pickle/children.hpp"
#include "formats/pickle/tensors.hpp"

// torch.ao's quantized modules keep their weights in tuples and in objects of C++ classes.
namespace tensorkeep::pickle {

inline constexpr std::string_view activations_only =
    "it scales activations, which a float model does not";

/// Whether a graph has a quantized tensor or a packed module anywhere.
bool has_packed_modules(const Graph& graph);

struct FloatChildren {
  std::vector<Child> children;
  /// Recurrent modules whose two cells may be two layers or two directions.
  std::vector<std::string> doubtful = {};
  /// About how many steps it took.
  std::uint64_t cost = 0;
};

/// The children of `owner` under the names that the float model gives them, such as `fc.weight`.
FloatChildren as_in_float_model(Value owner, std::vector<Child> children);

/// Lists each `scale` that has a `zero_point` beside it, and that one, as left out.
void leave_out_activation_scales(std::vector<Child>& children);

}  // namespace tensorkeep::pickle
