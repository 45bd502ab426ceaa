#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

// Classes that only wrap their content. How they pickle it is no part of a tensor's name.
namespace tensorkeep::pickle {

struct ContentArgument {
  std::size_t position = 0;
  /// Empty if the content stands for the wrapper.
  std::string_view name;
};
/// The one argument of `maker` that can hold tensors; empty if the class is not known.
std::optional<ContentArgument> content_argument(std::string_view maker);

/// Whether the class's own users, or its `state_dict()`, do not see the attribute's name.
bool is_unnamed_attribute(std::string_view maker, std::string_view attribute);
bool has_unnamed_attribute(std::string_view maker);

}  // namespace tensorkeep::pickle
