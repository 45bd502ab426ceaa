#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <string>

#include "core/platform/file.hpp"
#include "core/platform/status_posix.hpp"
#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {

File File::create_scratch(const std::filesystem::path& path) {
  File file = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  if (file) remove_file(path);
  return file;
}

std::optional<FileStatus> File::status() const {
  struct stat info{};
  if (::fstat(handle_, &info) != 0) return std::nullopt;
  return status_from(info);
}

bool File::is_scarce() const {
  // The lowest free number is always the next.
  constexpr int plenty = 16;
  rlimit limit{};
  return handle_ >= plenty && ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(handle_) >= limit.rlim_cur / 2;
}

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

void File::wait_for_room(int milliseconds) const {
  pollfd watched{handle_, POLLOUT, 0};
  ::poll(&watched, 1, milliseconds);
}

void File::use_plain_io() const { sys().set_flags(handle_, 0); }

void File::take_owner_and_permissions(const FileStatus& other) const {
  const auto give_to = [&](uid_t user) {
    return retry_interrupted([&] { return ::fchown(handle_, user, other.group); }) == 0;
  };
  if (!give_to(other.owner)) give_to(static_cast<uid_t>(-1));
  retry_interrupted([&] { return sys().fchmod(handle_, static_cast<mode_t>(other.permissions)); });
}

bool FolderLock::try_take(const std::filesystem::path& folder) {
  if (!holder_) holder_ = File::open_folder(folder);
  return !holder_ || ::flock(holder_.handle(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

FolderLock::~FolderLock() {
  // Closing would not do: a process forked meanwhile shares the lock.
  if (holder_) ::flock(holder_.handle(), LOCK_UN);
}

}  // namespace tensorkeep::platform
