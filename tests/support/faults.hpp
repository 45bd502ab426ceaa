#pragma once

#include <cerrno>
#include <cstdint>
#include <functional>
#include <type_traits>

#include "core/platform/system_calls.hpp"

namespace tensorkeep::test {

using platform::MountKind;
using platform::NativePath;
using platform::SystemCalls;

/// While one lives, the library's system calls go to whichever of its members are set.
/// Handlers may be called from many threads at once.
struct Faults {
  template <class Pointer>
  using Handler = std::function<std::remove_pointer_t<Pointer>>;

  Faults();
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;
  ~Faults();

  /// Calls move fewer bytes than asked, and every third is interrupted.
  void make_io_choppy();
  /// `open` fails with `number` when it is given `flag`.
  void refuse_open_flag(int flag, int number);
  /// Every file appears to be on a mount of this kind.
  void pretend_mount(MountKind kind);

  /// The calls themselves, for handlers to pass on to.
  const SystemCalls real = platform::sys();

  Handler<decltype(SystemCalls::open)> open;
  Handler<decltype(SystemCalls::close)> close;
  Handler<decltype(SystemCalls::preadv)> preadv;
  Handler<decltype(SystemCalls::pwrite)> pwrite;
  Handler<decltype(SystemCalls::write)> write;
  Handler<decltype(SystemCalls::fsync)> fsync;
  Handler<decltype(SystemCalls::fallocate)> fallocate;
  Handler<decltype(SystemCalls::fchmod)> fchmod;
  Handler<decltype(SystemCalls::set_flags)> set_flags;
  Handler<decltype(SystemCalls::link)> link;
  Handler<decltype(SystemCalls::rename)> rename;
  Handler<decltype(SystemCalls::unlink)> unlink;
  Handler<decltype(SystemCalls::mount_kind)> mount_kind;
};

/// Of a file that the library has open.
platform::FileStatus status_of_open(int fd);

/// What a failing system call returns.
inline int failure(int number) {
  errno = number;
  return -1;
}

/// A handler for any call.
inline auto always_fail(int number) {
  return [number](auto...) { return failure(number); };
}

}  // namespace tensorkeep::test
