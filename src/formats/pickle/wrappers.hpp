#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

// Classes that only wrap their content. Its place among their arguments is no part of a name.
namespace tensorkeep::pickle {

struct ContentArgument {
  std::size_t position = 0;
  /// Empty if the content stands for the wrapper.
  std::string_view name;
};
/// The one argument of `maker` that can hold tensors; empty if the class is not known.
std::optional<ContentArgument> content_argument(std::string_view maker);

}  // namespace tensorkeep::pickle
