#include <fmt/format.h>

#include "core/platform/file.hpp"
#include "core/platform/system_calls.hpp"
#include "core/platform/win32_windows.hpp"

namespace tensorkeep::platform {

File File::create_scratch(const std::filesystem::path& path) {
  return open(path, O_RDWR | O_CREAT | O_EXCL | O_TEMPORARY, 0600);
}

std::optional<FileStatus> File::status() const { return status_of_handle(handle_of(handle_)); }

// A process may have 16 million handles.
bool File::is_scarce() const { return false; }

std::span<std::byte> File::map(std::uint64_t offset, std::uint64_t size, Mapping mapping) const {
  if (size == 0 || mapping == Mapping::inaccessible) return {};
  const bool is_private = mapping == Mapping::copy_on_write;
  const File section = file_of(::CreateFileMappingW(
      handle_of(handle_), nullptr, is_private ? PAGE_WRITECOPY : PAGE_READONLY, 0, 0, nullptr));
  const std::uint64_t lead = offset % view_alignment;
  const std::uint64_t start = offset - lead;
  void* view = section
                   ? ::MapViewOfFile(
                         handle_of(section.handle()), is_private ? FILE_MAP_COPY : FILE_MAP_READ,
                         static_cast<DWORD>(start >> 32U), static_cast<DWORD>(start), lead + size)
                   : nullptr;
  if (view != nullptr) return {static_cast<std::byte*>(view) + lead, size};
  fail_with();
  return {};
}

void File::wait_for_room(int milliseconds) const { ::Sleep(milliseconds); }

void File::use_plain_io() const {}

// The list of who has access is copied when the file takes the other's name.
void File::take_owner_and_permissions(const FileStatus& other) const {
  sys().fchmod(handle_, static_cast<mode_t>(other.permissions));
}

// Windows cannot lock a folder. Whoever makes the event with the folder's number has the lock, so
// it holds within one machine.
bool FolderLock::try_take(const std::filesystem::path& folder) {
  const auto status = status_of(folder);
  if (!status) return true;
  const std::wstring name = to_wide(
      fmt::format("Global\\tensorkeep-folder-{:x}-{:x}", status->id.device, status->id.number));
  ::SetLastError(ERROR_SUCCESS);
  HANDLE made = ::CreateEventW(nullptr, TRUE, FALSE, name.c_str());
  const DWORD error = ::GetLastError();
  File event = file_of(made);
  if (error == ERROR_ALREADY_EXISTS) return false;
  if (error == ERROR_ACCESS_DENIED) {
    // Either it is another user's, or a sandbox may make no such events at all.
    const File theirs = file_of(::OpenEventW(SYNCHRONIZE, FALSE, name.c_str()));
    return !theirs && ::GetLastError() != ERROR_ACCESS_DENIED;
  }
  holder_ = std::move(event);
  return true;
}

FolderLock::~FolderLock() = default;

}  // namespace tensorkeep::platform
