// Linux's fast paths. file_plain.cpp takes its place elsewhere.
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <string>

#include "core/platform/file.hpp"
#include "core/platform/pages.hpp"
#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {

File File::create_unnamed(const std::filesystem::path& folder, std::uint32_t permissions) {
  File file = open(folder, O_WRONLY | O_TMPFILE, permissions);
  // It can only be named later through /proc, and not every FUSE server has links.
  const bool can_be_named =
      file && file.mount_kind() == MountKind::local && ::access(file.own_path().c_str(), F_OK) == 0;
  return can_be_named ? std::move(file) : File();
}

File File::reopen_for_direct_reads() const { return open(own_path(), O_RDONLY | O_DIRECT); }

std::filesystem::path File::own_path() const { return "/proc/self/fd/" + std::to_string(handle_); }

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

bool File::would_wait_for(std::uint64_t offset) const {
  std::byte byte{};
  const iovec part{&byte, 1};
  return ::preadv2(handle_, &part, 1, static_cast<off_t>(offset), RWF_NOWAIT) < 0 &&
         errno == EAGAIN;
}

void File::turn_off_read_ahead() const { ::posix_fadvise(handle_, 0, 0, POSIX_FADV_RANDOM); }

bool File::use_direct_io() const { return sys().set_flags(handle_, O_DIRECT) == 0; }

void File::start_write_back(std::uint64_t offset, std::uint64_t size) const {
  ::sync_file_range(handle_, static_cast<off_t>(offset), static_cast<off_t>(size),
                    SYNC_FILE_RANGE_WRITE);
}

}  // namespace tensorkeep::platform
