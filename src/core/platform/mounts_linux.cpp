#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>

#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {
namespace {

constexpr std::uint32_t fuse_magic = 0x65735546;
constexpr auto network_magics = std::to_array<std::uint32_t>({
    0x00006969,  // NFS
    0x0000517B,  // SMB
    0xFF534D42,  // CIFS
    0xFE534D42,  // SMB2
    0x00C36400,  // Ceph
    0x01021997,  // 9P
    0x5346414F,  // AFS
    0x6B414653,  // kAFS
    0x0BD00BD0,  // Lustre
    0x47504653,  // GPFS
    0x19830326,  // BeeGFS
    0xAAD7AAEA,  // PanFS
    0x18031977,  // WekaFS
});

}  // namespace

MountKind mount_kind_of(int fd) {
  struct statfs info{};
  if (retry_interrupted([&] { return ::fstatfs(fd, &info); }) != 0) return MountKind::local;
  const auto magic = static_cast<std::uint32_t>(info.f_type);
  if (magic == fuse_magic) return MountKind::fuse;
  return std::ranges::count(network_magics, magic) > 0 ? MountKind::network : MountKind::local;
}

bool is_descriptor_link(const std::filesystem::path& path) {
  struct statfs info{};
  return link_target(path) && ::statfs(path.parent_path().c_str(), &info) == 0 &&
         info.f_type == PROC_SUPER_MAGIC;
}

}  // namespace tensorkeep::platform
