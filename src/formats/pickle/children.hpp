#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/containers/pickle/graph.hpp"

namespace tensorkeep::pickle {

struct Child {
  /// Empty if it adds nothing to the path.
  std::optional<std::string> name;
  Value value;
  /// Why it is listed instead of entered; empty if it is entered.
  std::string_view left_out;
};

/// About how many steps `children_of` takes.
std::uint64_t cost_of(Value value);

/// What a value holds, under the names that its owner would use.
std::vector<Child> children_of(Value value);

/// A dict, list or tuple, or one of the standard library's variants of them.
bool is_container(Value value);
bool is_module(Value value);

/// Such as "an integer" or "a dict of 3 items"; safe to print.
std::string describe(Value value);

}  // namespace tensorkeep::pickle
