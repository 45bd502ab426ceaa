#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <vector>

namespace tensorkeep {

/// Of the whole name. A name with brackets in it also matches itself.
inline bool is_glob_match(const std::string& glob, const std::string& name) {
  return glob == name || ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

inline bool is_any_glob_match(const std::vector<std::string>& globs, const std::string& name) {
  return std::ranges::any_of(globs,
                             [&](const std::string& glob) { return is_glob_match(glob, name); });
}

}  // namespace tensorkeep
