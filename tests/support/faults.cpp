#include "support/faults.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

namespace tensorkeep::test {
namespace {

Faults* active = nullptr;

template <auto Call, auto Handler>
void divert() {
  platform::sys().*Call = [](auto... arguments) {
    const auto& handler = active->*Handler;
    return handler ? handler(arguments...) : (active->real.*Call)(arguments...);
  };
}

/// A third or so, so that even large transfers end in few calls.
std::size_t shortened(std::size_t size) { return std::min(size, size / 3 + 1); }

}  // namespace

Faults::Faults() {
  active = this;
  divert<&SystemCalls::open, &Faults::open>();
  divert<&SystemCalls::close, &Faults::close>();
  divert<&SystemCalls::preadv, &Faults::preadv>();
  divert<&SystemCalls::pwrite, &Faults::pwrite>();
  divert<&SystemCalls::write, &Faults::write>();
  divert<&SystemCalls::fsync, &Faults::fsync>();
  divert<&SystemCalls::fallocate, &Faults::fallocate>();
  divert<&SystemCalls::fchmod, &Faults::fchmod>();
  divert<&SystemCalls::set_flags, &Faults::set_flags>();
  divert<&SystemCalls::link, &Faults::link>();
  divert<&SystemCalls::rename, &Faults::rename>();
  divert<&SystemCalls::unlink, &Faults::unlink>();
  divert<&SystemCalls::mount_kind, &Faults::mount_kind>();
}

Faults::~Faults() {
  platform::sys() = real;
  active = nullptr;
}

void Faults::make_io_choppy() {
  const auto interrupting = [](auto call) {
    return [call, calls = std::make_shared<std::atomic<unsigned>>()](auto... arguments) {
      return (*calls)++ % 3 == 0 ? failure(EINTR) : call(arguments...);
    };
  };
  open = interrupting(real.open);
  fsync = interrupting(real.fsync);
  fallocate = interrupting(real.fallocate);
  fchmod = interrupting(real.fchmod);
  link = interrupting(real.link);
  rename = interrupting(real.rename);
  unlink = interrupting(real.unlink);
  write = interrupting([this](int fd, const void* data, std::size_t size) {
    return real.write(fd, data, shortened(size));
  });
  pwrite = interrupting([this](int fd, const void* data, std::size_t size, off_t offset) {
    return real.pwrite(fd, data, shortened(size), offset);
  });
  preadv = interrupting([this](int fd, const iovec* parts, int count, off_t offset) {
    std::vector<iovec> fewer(parts, parts + shortened(count));
    fewer.back().iov_len = shortened(fewer.back().iov_len);
    return real.preadv(fd, fewer.data(), static_cast<int>(fewer.size()), offset);
  });
}

void Faults::refuse_open_flag(int flag, int number) {
  open = [this, flag, number](NativePath path, int flags, mode_t mode) {
    return (flags & flag) == flag ? failure(number) : real.open(path, flags, mode);
  };
}

void Faults::pretend_mount(MountKind kind) {
  mount_kind = [kind](int) { return kind; };
}

platform::FileStatus status_of_open(int fd) {
  platform::File file(fd);
  const auto status = file.status();
  file.release();
  return status.value();
}

}  // namespace tensorkeep::test
