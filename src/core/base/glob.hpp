#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/platform/glob.hpp"

namespace tensorkeep {

/// Of the whole name. A name with brackets in it also matches itself.
inline bool is_glob_match(const std::string& glob, const std::string& name) {
  return glob == name || platform::matches_glob(glob, name);
}

inline bool is_any_glob_match(const std::vector<std::string>& globs, const std::string& name) {
  return std::ranges::any_of(globs,
                             [&](const std::string& glob) { return is_glob_match(glob, name); });
}

}  // namespace tensorkeep
