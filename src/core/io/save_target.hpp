#pragma once

#include <filesystem>
#include <optional>

#include "core/platform/paths.hpp"

namespace tensorkeep {

/// What saving to a path acts on, once symbolic links are followed.
struct SaveTarget {
  /// Absolute.
  std::filesystem::path path;
  /// A pipe, a device or a descriptor such as /dev/stdout: written through, never replaced.
  bool is_stream = false;
  /// The file that is there now.
  std::optional<platform::FileStatus> existing;
};

/// Follows links, except one that leads into a Hub cache's `blobs/`: a blob is named after its
/// content, so the link is replaced instead.
SaveTarget resolve_save_target(const std::filesystem::path& path);

}  // namespace tensorkeep
