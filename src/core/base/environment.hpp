#pragma once

#include <string_view>

#include "core/platform/process.hpp"

namespace tensorkeep {

using platform::environment_variable;

/// Fast paths are on unless their variable is "0".
inline bool switched_off(const char* name) { return environment_variable(name) == "0"; }

}  // namespace tensorkeep
