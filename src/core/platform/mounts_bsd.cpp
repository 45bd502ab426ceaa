// For macOS and the BSDs.
#include <sys/param.h>
// After sys/param.h, which it needs.
#include <sys/mount.h>

#include <string_view>

#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {

MountKind mount_kind_of(int fd) {
  struct statfs info{};
  if (retry_interrupted([&] { return ::fstatfs(fd, &info); }) != 0) return MountKind::local;
  // Such as "macfuse", "osxfuse" and "fusefs".
  if (std::string_view(info.f_fstypename).find("fuse") != std::string_view::npos)
    return MountKind::fuse;
  return (info.f_flags & MNT_LOCAL) != 0 ? MountKind::local : MountKind::network;
}

bool is_descriptor_link(const std::filesystem::path& path) {
  return path.parent_path().lexically_normal() == "/dev/fd";
}

}  // namespace tensorkeep::platform
