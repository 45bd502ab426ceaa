#pragma once

#include <fnmatch.h>

#include <string>

namespace tensorkeep {

/// Of the whole name. A name with brackets in it also matches itself.
inline bool is_glob_match(const std::string& glob, const std::string& name) {
  return glob == name || ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

}  // namespace tensorkeep
