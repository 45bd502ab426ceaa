#pragma once

#include <filesystem>
#include <memory>

#include "tensorkeep/source.hpp"

// Wherever a function takes a path, it also takes a URL: docs/remote.md.
namespace tensorkeep {

/// One file, by its path or its URL. Of a URL it reads one version, or throws. Turn `read_ahead`
/// off to read only parts of a local file.
std::shared_ptr<const Source> open_source(const std::filesystem::path& location,
                                          bool read_ahead = true);

}  // namespace tensorkeep
