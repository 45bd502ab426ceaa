#include "core/platform/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>

#include "core/platform/pages.hpp"
#include "core/platform/status_linux.hpp"
#include "core/platform/system_calls_linux.hpp"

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

File open_with(const std::filesystem::path& path, int flags, mode_t mode = 0) {
  return File(retry_interrupted([&] { return sys().open(path.c_str(), flags | O_CLOEXEC, mode); }));
}

}  // namespace

File::~File() {
  if (handle_ >= 0) sys().close(handle_);
}

File File::open_to_read(const std::filesystem::path& path) {
  return open_with(path, O_RDONLY | O_NONBLOCK);
}

File File::open_to_write(const std::filesystem::path& path) {
  return open_with(path, O_WRONLY | O_NOFOLLOW);
}

File File::open_stream(const std::filesystem::path& path) {
  return open_with(path, O_WRONLY | O_NONBLOCK | O_NOCTTY);
}

File File::open_folder(const std::filesystem::path& path) {
  return open_with(path, O_RDONLY | O_DIRECTORY);
}

File File::create(const std::filesystem::path& path, std::uint32_t permissions) {
  return open_with(path, O_WRONLY | O_CREAT | O_EXCL, permissions);
}

File File::create_scratch(const std::filesystem::path& path) {
  File file = open_with(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  if (file) remove_file(path);
  return file;
}

File File::create_unnamed(const std::filesystem::path& folder, std::uint32_t permissions) {
  File file = open_with(folder, O_WRONLY | O_TMPFILE, permissions);
  // It can only be named later through /proc, and not every FUSE server has links.
  const bool can_be_named =
      file && file.mount_kind() == MountKind::local && ::access(file.own_path().c_str(), F_OK) == 0;
  return can_be_named ? std::move(file) : File();
}

File File::reopen_for_direct_reads() const { return open_with(own_path(), O_RDONLY | O_DIRECT); }

std::filesystem::path File::own_path() const { return "/proc/self/fd/" + std::to_string(handle_); }

std::optional<FileStatus> File::status() const {
  struct stat info{};
  if (::fstat(handle_, &info) != 0) return std::nullopt;
  return status_from(info);
}

MountKind File::mount_kind() const {
  struct statfs info{};
  if (retry_interrupted([&] { return sys().fstatfs(handle_, &info); }) != 0)
    return MountKind::local;
  const auto magic = static_cast<std::uint32_t>(info.f_type);
  if (magic == fuse_magic) return MountKind::fuse;
  return std::ranges::count(network_magics, magic) > 0 ? MountKind::network : MountKind::local;
}

DirectAlignment File::direct_alignment() const {
  // `struct statx`, whose fields for this the headers before Linux 6.1 lack.
  struct {
    std::uint32_t mask;
    std::array<std::uint32_t, 37> before;
    std::uint32_t address;
    std::uint32_t block;
    std::array<std::uint64_t, 12> after;
  } info{};
  static_assert(sizeof info == 256);
  constexpr std::uint32_t wanted = 0x2000;
  const bool is_known = ::syscall(SYS_statx, handle_, "", AT_EMPTY_PATH, wanted, &info) == 0 &&
                        (info.mask & wanted) != 0 && info.address > 0 && info.block > 0;
  return is_known ? DirectAlignment{info.block, info.address}
                  : DirectAlignment{page_size(), page_size()};
}

bool File::is_scarce() const {
  // The lowest free number is always the next.
  constexpr int plenty = 16;
  rlimit limit{};
  return handle_ >= plenty && ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(handle_) >= limit.rlim_cur / 2;
}

std::int64_t File::read_some(std::uint64_t offset,
                             std::span<const std::span<std::byte>> parts) const {
  std::array<iovec, most_read_parts> vectors;
  const std::size_t count = std::min(parts.size(), vectors.size());
  for (std::size_t index = 0; index < count; ++index)
    vectors[index] = {parts[index].data(), parts[index].size()};
  return retry_interrupted([&] {
    return sys().preadv(handle_, vectors.data(), static_cast<int>(count),
                        static_cast<off_t>(offset));
  });
}

bool File::would_wait_for(std::uint64_t offset) const {
  std::byte byte{};
  const iovec part{&byte, 1};
  return ::preadv2(handle_, &part, 1, static_cast<off_t>(offset), RWF_NOWAIT) < 0 &&
         errno == EAGAIN;
}

void File::turn_off_read_ahead() const { ::posix_fadvise(handle_, 0, 0, POSIX_FADV_RANDOM); }

std::span<std::byte> File::map(std::uint64_t offset, std::uint64_t size, Mapping mapping) const {
  const bool is_private = mapping == Mapping::copy_on_write;
  const int reading = mapping == Mapping::inaccessible ? PROT_NONE : PROT_READ;
  // Without MAP_NORESERVE, Linux refuses a writable mapping larger than memory.
  void* start = ::mmap(nullptr, size, is_private ? PROT_READ | PROT_WRITE : reading,
                       is_private ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED, handle_,
                       static_cast<off_t>(offset));
  if (start == MAP_FAILED) return {};
  return {static_cast<std::byte*>(start), size};
}

std::int64_t File::write_some(std::uint64_t offset, std::span<const std::byte> bytes) const {
  return retry_interrupted([&] {
    return sys().pwrite(handle_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
  });
}

std::int64_t File::write_now(std::span<const std::byte> bytes) const {
  return sys().write(handle_, bytes.data(), bytes.size());
}

void File::wait_for_room(int milliseconds) const {
  pollfd watched{handle_, POLLOUT, 0};
  ::poll(&watched, 1, milliseconds);
}

bool File::reserve(std::uint64_t size) const {
  const auto length = static_cast<off_t>(size);
  return retry_interrupted([&] { return sys().fallocate(handle_, 0, 0, length); }) == 0;
}

bool File::use_direct_io() const { return sys().set_flags(handle_, O_DIRECT) == 0; }

void File::use_plain_io() const { sys().set_flags(handle_, 0); }

void File::start_write_back(std::uint64_t offset, std::uint64_t size) const {
  ::sync_file_range(handle_, static_cast<off_t>(offset), static_cast<off_t>(size),
                    SYNC_FILE_RANGE_WRITE);
}

void File::take_owner_and_permissions(const FileStatus& other) const {
  const auto give_to = [&](uid_t user) {
    return retry_interrupted([&] { return ::fchown(handle_, user, other.group); }) == 0;
  };
  if (!give_to(other.owner)) give_to(static_cast<uid_t>(-1));
  retry_interrupted([&] { return sys().fchmod(handle_, other.permissions); });
}

bool File::flush() const {
  return retry_interrupted([&] { return sys().fsync(handle_); }) == 0;
}

bool File::close() { return sys().close(std::exchange(handle_, -1)) == 0 || errno == EINTR; }

bool File::is_locked_out() const {
  return ::flock(handle_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

void File::unlock() const { ::flock(handle_, LOCK_UN); }

}  // namespace tensorkeep::platform
