#pragma once

#include <sys/stat.h>

#include "core/platform/paths.hpp"

namespace tensorkeep::platform {

inline FileStatus status_from(const struct stat& info) {
  constexpr std::uint64_t nanoseconds = 1'000'000'000;
#ifdef __APPLE__
  const timespec& modified = info.st_mtimespec;
#else
  const timespec& modified = info.st_mtim;
#endif
  FileKind kind = FileKind::other;
  if (S_ISREG(info.st_mode)) kind = FileKind::regular;
  if (S_ISDIR(info.st_mode)) kind = FileKind::folder;
  if (S_ISFIFO(info.st_mode)) kind = FileKind::pipe;
  return {.kind = kind,
          .id = {static_cast<std::uint64_t>(info.st_dev), info.st_ino},
          .size = static_cast<std::uint64_t>(info.st_size),
          .modified = static_cast<std::uint64_t>(modified.tv_sec) * nanoseconds +
                      static_cast<std::uint64_t>(modified.tv_nsec),
          .permissions = info.st_mode & 0777U,
          .owner = info.st_uid,
          .group = info.st_gid};
}

}  // namespace tensorkeep::platform
