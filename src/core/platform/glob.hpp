#pragma once

#include <string>

namespace tensorkeep::platform {

/// As POSIX's `fnmatch` with no flags, so `*` also matches dots and slashes.
bool matches_glob(const std::string& glob, const std::string& text);

}  // namespace tensorkeep::platform
