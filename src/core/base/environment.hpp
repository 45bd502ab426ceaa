#pragma once

#include <cstdlib>
#include <string_view>

namespace tensorkeep {

/// Empty if the variable is not set.
inline std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Fast paths are on unless their variable is "0".
inline bool switched_off(const char* name) { return environment_variable(name) == "0"; }

}  // namespace tensorkeep
