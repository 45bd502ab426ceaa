#pragma once

#include <functional>
#include <optional>
#include <string>

namespace tensorkeep {

/// Whether a regular expression from a config matches all of a name. Empty for one that is too
/// long, has a counted repeat, or is written as only Python takes it.
std::optional<std::function<bool(const std::string&)>> name_regex(const std::string& pattern);

}  // namespace tensorkeep
