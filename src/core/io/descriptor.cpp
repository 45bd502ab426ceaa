#include "core/io/descriptor.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "core/base/fail.hpp"
#include "core/io/system_calls.hpp"

namespace tensorkeep {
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

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(fd_, other.fd_);
  return *this;
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) sys().close(fd_);
}

Descriptor Descriptor::try_open(const std::filesystem::path& path, int flags, mode_t mode) {
  Descriptor opened;
  opened.fd_ = retry_interrupted([&] { return sys().open(path.c_str(), flags | O_CLOEXEC, mode); });
  return opened;
}

std::string Descriptor::proc_path() const { return "/proc/self/fd/" + std::to_string(fd_); }

MountKind Descriptor::mount_kind() const {
  struct statfs info{};
  if (retry_interrupted([&] { return sys().fstatfs(fd_, &info); }) != 0) return MountKind::local;
  const auto magic = static_cast<std::uint32_t>(info.f_type);
  if (magic == fuse_magic) return MountKind::fuse;
  return std::ranges::count(network_magics, magic) > 0 ? MountKind::network : MountKind::local;
}

bool Descriptor::is_scarce() const {
  // The lowest free number is always the next.
  constexpr int plenty = 16;
  rlimit limit{};
  return fd_ >= plenty && ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(fd_) >= limit.rlim_cur / 2;
}

void Descriptor::write_at(std::uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = retry_interrupted(
        [&] { return sys().pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
    if (written <= 0) throw Error::from_errno(written < 0 ? errno : EIO, "write");
    offset += static_cast<std::uint64_t>(written);
    bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void Descriptor::flush() const {
  if (retry_interrupted([&] { return sys().fsync(fd_); }) != 0 && !is_unsupported(errno)) {
    throw Error::from_errno(errno, "flush to the device");
  }
}

void Descriptor::close() {
  if (sys().close(std::exchange(fd_, -1)) != 0 && errno != EINTR) {
    throw Error::from_errno(errno, "finish writing");
  }
}

bool is_unsupported(int number) {
  return number == ENOSYS || number == EOPNOTSUPP || number == EINVAL;
}

void check_path(const std::filesystem::path& path) {
  if (path.native().find('\0') != std::string::npos) {
    throw Error(ErrorCode::invalid_argument, "a path cannot hold a NUL").in_file(path.native());
  }
}

void flush_directory(const std::filesystem::path& directory) {
  const Descriptor opened = Descriptor::try_open(directory, O_RDONLY | O_DIRECTORY);
  if (opened) {
    opened.flush();
  } else if (errno != EACCES) {  // a drop box can be written but not opened
    throw Error::from_errno(errno, "flush its folder");
  }
}

}  // namespace tensorkeep
