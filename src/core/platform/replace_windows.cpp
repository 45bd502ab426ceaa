// Replacing and removing files that others have open or mapped. NTFS does that in one step from
// Windows 10 on. Elsewhere such a file can still be renamed, so it is first moved out of the way.
#include <fmt/format.h>

#include <cstring>
#include <vector>

#include "core/platform/random.hpp"
#include "core/platform/win32_windows.hpp"

namespace tensorkeep::platform {
namespace {

// MinGW-w64's headers lack these.
constexpr auto disposition_with_flags = static_cast<FILE_INFO_BY_HANDLE_CLASS>(21);
constexpr auto rename_with_flags = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
constexpr DWORD delete_it = 0x1, replace_it = 0x1, posix_semantics = 0x2;
constexpr DWORD delete_read_only = 0x10, replace_read_only = 0x40;

File open_to_delete(const std::wstring& path, DWORD flags = 0) {
  return open_shared(path, DELETE, flags | FILE_FLAG_OPEN_REPARSE_POINT);
}

bool rename_as_posix(const std::wstring& from, const std::wstring& to) {
  const File file = open_to_delete(from);
  const auto name_bytes = static_cast<DWORD>(to.size() * sizeof(wchar_t));
  std::vector<std::byte> request(sizeof(FILE_RENAME_INFO) + name_bytes);
  const DWORD flags = replace_it | posix_semantics | replace_read_only;
  std::memcpy(request.data(), &flags, sizeof flags);
  std::memcpy(&request[offsetof(FILE_RENAME_INFO, FileNameLength)], &name_bytes, sizeof name_bytes);
  std::memcpy(&request[offsetof(FILE_RENAME_INFO, FileName)], to.data(), name_bytes);
  return file && ::SetFileInformationByHandle(handle_of(file.handle()), rename_with_flags,
                                              request.data(), static_cast<DWORD>(request.size()));
}

bool delete_as_posix(const std::wstring& path) {
  const File file = open_to_delete(path);
  DWORD flags = delete_it | posix_semantics | delete_read_only;
  return file && ::SetFileInformationByHandle(handle_of(file.handle()), disposition_with_flags,
                                              &flags, sizeof flags);
}

bool delete_when_closed(const std::wstring& path) {
  if (const File file = open_shared(path, FILE_READ_ATTRIBUTES | FILE_WRITE_ATTRIBUTES,
                                    FILE_FLAG_OPEN_REPARSE_POINT))
    set_read_only(handle_of(file.handle()), false);
  return static_cast<bool>(open_to_delete(path, FILE_FLAG_DELETE_ON_CLOSE));
}

bool move_file(const std::wstring& from, const std::wstring& to, DWORD flags = 0) {
  return ::MoveFileExW(from.c_str(), to.c_str(), flags) != 0;
}

bool is_folder_itself(const std::wstring& path) {
  const DWORD attributes = ::GetFileAttributesW(path.c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}

std::wstring hidden_name_beside(const std::wstring& path) {
  return path.substr(0, path.rfind(L'\\') + 1) +
         to_wide(fmt::format(".tensorkeep-{:016x}.tmp", random_bits()));
}

/// A private file stays private. As far as allowed: FAT has no such lists.
void copy_access_list(const std::wstring& from, const std::wstring& to) {
  DWORD size = 0;
  ::GetFileSecurityW(from.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> list(size);
  if (size > 0 &&
      ::GetFileSecurityW(from.c_str(), DACL_SECURITY_INFORMATION, list.data(), size, &size))
    ::SetFileSecurityW(to.c_str(), DACL_SECURITY_INFORMATION, list.data());
}

/// Virus scanners and indexers hold new files for a moment, and share nothing.
template <class Attempt>
int with_patience(const Attempt& attempt) {
  for (DWORD milliseconds = 1;; milliseconds *= 2) {
    const int result = attempt();
    if (result == 0 || errno != EBUSY || milliseconds > 1024) return result;
    ::Sleep(milliseconds);
  }
}

void put_back(const std::wstring& aside, const std::wstring& path) {
  with_patience([&] { return move_file(aside, path) ? 0 : fail_with(); });
}

}  // namespace

GapLock::GapLock() : mutex_(::CreateMutexW(nullptr, FALSE, L"Local\\tensorkeep-replacing")) {
  // A process that hangs in the gap must not stop all others.
  constexpr DWORD most_milliseconds = 2000;
  if (mutex_ != nullptr) ::WaitForSingleObject(mutex_, most_milliseconds);
}

GapLock::~GapLock() {
  if (mutex_ == nullptr) return;
  ::ReleaseMutex(mutex_);
  ::CloseHandle(mutex_);
}

int replace_file(const wchar_t* from, const wchar_t* to) {
  const std::wstring source = long_path(from);
  const std::wstring target = long_path(to);
  copy_access_list(target, source);
  return with_patience([&] {
    // Otherwise a scanner that holds the new file would seem to hold the old one.
    if (!open_to_delete(source)) return -1;
    if (rename_as_posix(source, target)) return 0;
    const GapLock lock;
    if (move_file(source, target, MOVEFILE_REPLACE_EXISTING)) return 0;
    const DWORD error = ::GetLastError();
    if (is_folder_itself(target)) return errno = EISDIR, -1;
    if (error != ERROR_ACCESS_DENIED && error != ERROR_SHARING_VIOLATION) return fail_with(error);
    const std::wstring aside = hidden_name_beside(target);
    if (!move_file(target, aside))
      return fail_with(::GetLastError() == ERROR_FILE_NOT_FOUND ? error : ::GetLastError());
    if (move_file(source, target)) {
      delete_when_closed(aside);
      return 0;
    }
    const DWORD failure = ::GetLastError();
    put_back(aside, target);
    return fail_with(failure);
  });
}

int delete_file(const wchar_t* path) {
  const std::wstring target = long_path(path);
  if (is_folder_itself(target)) return errno = EISDIR, -1;
  return with_patience([&] {
    if (delete_as_posix(target)) return 0;
    // Otherwise its name would stay taken until the last reader is done.
    const std::wstring aside = hidden_name_beside(target);
    if (!move_file(target, aside)) return fail_with();
    if (delete_when_closed(aside)) return 0;
    const int failure = errno;
    put_back(aside, target);
    return errno = failure, -1;
  });
}

}  // namespace tensorkeep::platform
