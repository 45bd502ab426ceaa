#pragma once

namespace tensorkeep {

// CMake and the Python package read the version from this line.
inline constexpr const char* version = "0.1.0";

}  // namespace tensorkeep
