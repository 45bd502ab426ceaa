#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {
namespace {

// macOS refuses to move 2 GiB in one call, where Linux moves a part.
constexpr std::size_t most_moved = std::size_t{1} << 30U;

ssize_t read_parts(int fd, const iovec* parts, int count, off_t offset) {
  int taken = 0;
  for (std::size_t room = most_moved; taken < count && parts[taken].iov_len <= room; ++taken)
    room -= parts[taken].iov_len;
  if (taken > 0 || count == 0) return ::preadv(fd, parts, taken, offset);
  return ::pread(fd, parts->iov_base, most_moved, offset);
}

int flush_to_device(int fd) {
#ifdef F_FULLFSYNC
  // On macOS, `fsync` leaves the data in the drive's cache. Network mounts may have only `fsync`.
  if (::fcntl(fd, F_FULLFSYNC) == 0) return 0;
  if (!is_unsupported(errno) && errno != ENOTTY && errno != ENODEV) return -1;
#endif
  return ::fsync(fd);
}

int reserve_space([[maybe_unused]] int fd, [[maybe_unused]] off_t size) {
#ifdef TENSORKEEP_PLATFORM_LINUX
  return ::fallocate(fd, 0, 0, size);
#else
  // macOS has no `posix_fallocate`, and others may emulate it by writing the whole file.
  errno = ENOSYS;
  return -1;
#endif
}

}  // namespace

SystemCalls& sys() {
  static constinit SystemCalls calls{
      .open = [](const char* path, int flags, mode_t mode) { return ::open(path, flags, mode); },
      .close = ::close,
      .preadv = read_parts,
      .pwrite = [](int fd, const void* data, std::size_t size,
                   off_t offset) { return ::pwrite(fd, data, std::min(size, most_moved), offset); },
      .write = [](int fd, const void* data,
                  std::size_t size) { return ::write(fd, data, std::min(size, most_moved)); },
      .fsync = flush_to_device,
      .fallocate = reserve_space,
      .fchmod = ::fchmod,
      .set_flags = [](int fd, int flags) { return ::fcntl(fd, F_SETFL, flags); },
      .link =
          [](const char* from, const char* to) {
            return ::linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW);
          },
      .rename = ::rename,
      .unlink = ::unlink,
      .mount_kind = mount_kind_of,
  };
  return calls;
}

ResourceCalls& resources() {
  static constinit ResourceCalls calls{
      .map_pages =
          [](std::size_t size) {
            void* start =
                ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            return start == MAP_FAILED ? nullptr : start;
          },
      .start_thread = [](const std::function<void()>& work) { return Thread(work); },
  };
  return calls;
}

}  // namespace tensorkeep::platform
