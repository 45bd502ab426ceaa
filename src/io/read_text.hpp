#pragma once

#include <string>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// All of a file of at most 1 GB.
std::string read_text(const Source& source);

}  // namespace tensorkeep
