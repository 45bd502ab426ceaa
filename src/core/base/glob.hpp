#pragma once

#include <string>

#include "core/platform/glob.hpp"

namespace tensorkeep {

/// Matches the whole name. A name with brackets in it also matches itself.
inline bool is_glob_match(const std::string& glob, const std::string& name) {
  return glob == name || platform::matches_glob(glob, name);
}

}  // namespace tensorkeep
