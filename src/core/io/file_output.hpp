#pragma once

#include <filesystem>
#include <memory>

#include "tensorkeep/output.hpp"

namespace tensorkeep {

/// An output for `path`: a regular file is replaced atomically, and anything else is written
/// through. The caller adds `path` to errors.
std::unique_ptr<Output> create_file_output(const std::filesystem::path& path,
                                           OutputOptions options);

}  // namespace tensorkeep
