#pragma once

#include <string>

#include "tensorkeep/source.hpp"

namespace tensorkeep {

/// Up to `size` bytes from `offset`.
std::string peek(const Source& source, std::uint64_t offset, std::uint64_t size);

/// All of a file of at most 1 GB.
std::string read_text(const Source& source);

}  // namespace tensorkeep
