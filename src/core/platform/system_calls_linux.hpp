#pragma once

#include <sys/types.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include <cerrno>
#include <cstddef>
#include <functional>
#include <thread>

namespace tensorkeep::platform {

/// The seam that file I/O passes through, so that tests can make any call fail or fall short.
/// Each entry behaves as the system call of its name.
struct SystemCalls {
  int (*open)(const char* path, int flags, mode_t mode);
  int (*close)(int fd);
  ssize_t (*preadv)(int fd, const iovec* parts, int count, off_t offset);
  ssize_t (*pwrite)(int fd, const void* data, std::size_t size, off_t offset);
  ssize_t (*write)(int fd, const void* data, std::size_t size);
  int (*fsync)(int fd);
  int (*fallocate)(int fd, int mode, off_t offset, off_t size);
  int (*fchmod)(int fd, mode_t mode);
  /// `fcntl(F_SETFL)`
  int (*set_flags)(int fd, int flags);
  /// `linkat`, following `from` if it is a symbolic link
  int (*link)(const char* from, const char* to);
  int (*rename)(const char* from, const char* to);
  int (*unlink)(const char* path);
  int (*fstatfs)(int fd, struct statfs* out);
};

/// The seam that memory and threads come through, so that tests can refuse them.
struct ResourceCalls {
  /// Anonymous pages, as `mmap` gives them.
  void* (*map_pages)(std::size_t size);
  std::jthread (*start_thread)(const std::function<void()>& work);
};

/// Only tests change them, and only while no call is under way.
SystemCalls& sys();
ResourceCalls& resources();

template <class Call>
auto retry_interrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace tensorkeep::platform
