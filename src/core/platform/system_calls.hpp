#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <functional>

#include "core/platform/file.hpp"
#include "core/platform/threads.hpp"

#ifdef _WIN32
// What the table needs of POSIX, and Windows lacks.
struct iovec {
  void* iov_base;
  std::size_t iov_len;
};
inline constexpr int O_CLOEXEC = 0;
inline constexpr int O_NOCTTY = 0;
inline constexpr int O_NONBLOCK = 0x100000;
inline constexpr int O_DIRECTORY = 0x200000;
inline constexpr int O_NOFOLLOW = 0x400000;
#else
#include <sys/uio.h>
#endif

namespace tensorkeep::platform {

static_assert(sizeof(off_t) == 8);

/// A path as the system takes it, which on Windows is wide.
using NativePath = const std::filesystem::path::value_type*;

/// The seam that file I/O passes through, so that tests can make any call fail or fall short.
/// Each entry behaves as the POSIX call of its name, on Windows too.
struct SystemCalls {
  int (*open)(NativePath path, int flags, mode_t mode);
  int (*close)(int fd);
  ssize_t (*preadv)(int fd, const iovec* parts, int count, off_t offset);
  ssize_t (*pwrite)(int fd, const void* data, std::size_t size, off_t offset);
  ssize_t (*write)(int fd, const void* data, std::size_t size);
  /// Through the device's own cache too
  int (*fsync)(int fd);
  /// From the start of the file
  int (*fallocate)(int fd, off_t size);
  int (*fchmod)(int fd, mode_t mode);
  /// `fcntl(F_SETFL)`
  int (*set_flags)(int fd, int flags);
  /// `linkat`, following `from` if it is a symbolic link
  int (*link)(NativePath from, NativePath to);
  int (*rename)(NativePath from, NativePath to);
  int (*unlink)(NativePath path);
  MountKind (*mount_kind)(int fd);
};

/// The seam that memory and threads come through, so that tests can refuse them.
struct ResourceCalls {
  /// Zeroed pages, or null.
  void* (*map_pages)(std::size_t size);
  Thread (*start_thread)(const std::function<void()>& work);
};

/// Only tests change them, and only while no call is under way.
SystemCalls& sys();
ResourceCalls& resources();

/// The table's own `mount_kind`, which no two systems answer alike.
MountKind mount_kind_of(int fd);

template <class Call>
auto retry_interrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace tensorkeep::platform
