#include "core/platform/system_calls_linux.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

namespace tensorkeep::platform {

SystemCalls& sys() {
  static constinit SystemCalls calls{
      .open = [](const char* path, int flags, mode_t mode) { return ::open(path, flags, mode); },
      .close = ::close,
      .preadv = ::preadv,
      .pwrite = ::pwrite,
      .write = ::write,
      .fsync = ::fsync,
      .fallocate = ::fallocate,
      .fchmod = ::fchmod,
      .set_flags = [](int fd, int flags) { return ::fcntl(fd, F_SETFL, flags); },
      .link =
          [](const char* from, const char* to) {
            return ::linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW);
          },
      .rename = ::rename,
      .unlink = ::unlink,
      .fstatfs = ::fstatfs,
  };
  return calls;
}

ResourceCalls& resources() {
  static constinit ResourceCalls calls{
      .map_pages =
          [](std::size_t size) {
            return ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                          0);
          },
      .start_thread = [](const std::function<void()>& work) { return std::jthread(work); },
  };
  return calls;
}

}  // namespace tensorkeep::platform
