#include "core/platform/win32_windows.hpp"

#include <array>

#include "core/platform/random.hpp"

namespace tensorkeep::platform {
namespace {

int number_for(DWORD error) {
  switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_NAME:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_PATHNAME:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME:
    case ERROR_DELETE_PENDING:
      return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_NETWORK_ACCESS_DENIED:
    case ERROR_PRIVILEGE_NOT_HELD:
      return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
    case ERROR_USER_MAPPED_FILE:
    case ERROR_PIPE_BUSY:
      return EBUSY;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS:
      return EEXIST;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
    case 1295:  // ERROR_DISK_QUOTA_EXCEEDED, which MinGW-w64 lacks
      return ENOSPC;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT:
      return ENOMEM;
    case ERROR_INVALID_FUNCTION:
    case ERROR_NOT_SUPPORTED:
    case ERROR_CALL_NOT_IMPLEMENTED:
      return ENOSYS;
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA:
      return EPIPE;
    case ERROR_INVALID_PARAMETER:
      return EINVAL;
    case ERROR_INVALID_HANDLE:
      return EBADF;
    case ERROR_DIRECTORY:
      return ENOTDIR;
    case ERROR_DIR_NOT_EMPTY:
      return ENOTEMPTY;
    case ERROR_FILENAME_EXCED_RANGE:
      return ENAMETOOLONG;
    case ERROR_FILE_TOO_LARGE:
      return EFBIG;
    case ERROR_NOT_SAME_DEVICE:
      return EXDEV;
    case ERROR_TOO_MANY_OPEN_FILES:
      return EMFILE;
    case ERROR_WRITE_PROTECT:
      return EROFS;
    case ERROR_CANT_RESOLVE_FILENAME:
      return ELOOP;
    default:
      return EIO;
  }
}

/// `index` is too short for ReFS, and some drivers give every file the same one.
std::uint64_t number_of(HANDLE handle, std::uint64_t index) {
  std::array<std::uint64_t, 3> volume_and_id{};
  constexpr auto long_id = static_cast<FILE_INFO_BY_HANDLE_CLASS>(18);
  if (::GetFileInformationByHandleEx(handle, long_id, &volume_and_id, sizeof volume_and_id))
    index = volume_and_id[1] ^ (volume_and_id[2] * 0x9E3779B97F4A7C15U);
  if (index != 0 && index != ~std::uint64_t{0}) return index;
  const auto path = text_from([&](wchar_t* out, DWORD size) {
    return ::GetFinalPathNameByHandleW(handle, out, size, VOLUME_NAME_NT);
  });
  // With no path either, it is safer for two files to seem different than the same.
  return path ? std::hash<std::wstring>()(*path) : random_bits();
}

}  // namespace

int fail_with(DWORD error) {
  errno = number_for(error);
  return -1;
}

std::wstring to_wide(std::string_view utf8) {
  std::wstring wide(utf8.size(), L'\0');
  const auto size = static_cast<int>(utf8.size());
  wide.resize(::MultiByteToWideChar(CP_UTF8, 0, utf8.data(), size, wide.data(), size));
  return wide;
}

std::string to_utf8(std::wstring_view wide) {
  std::string utf8(3 * wide.size(), '\0');
  const auto size = static_cast<int>(wide.size());
  utf8.resize(::WideCharToMultiByte(CP_UTF8, 0, wide.data(), size, utf8.data(), 3 * size, nullptr,
                                    nullptr));
  return utf8;
}

std::wstring long_path(const wchar_t* path) {
  // The prefix turns off the reading of slashes and dots, so that is done first.
  const std::wstring full = text_from([&](wchar_t* out, DWORD size) {
                              return ::GetFullPathNameW(path, size, out, nullptr);
                            }).value_or(L"");
  if (full.empty() || full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

File open_shared(const std::wstring& path, DWORD access, DWORD flags) {
  DWORD error = ERROR_SUCCESS;
  const auto attempt = [&] {
    HANDLE handle = ::CreateFileW(path.c_str(), access, share_all, nullptr, OPEN_EXISTING,
                                  flags | FILE_FLAG_BACKUP_SEMANTICS, nullptr);
    error = ::GetLastError();
    return file_of(handle);
  };
  File file = attempt();
  if (!file && error == ERROR_FILE_NOT_FOUND) {
    const GapLock lock;
    file = attempt();
  }
  if (!file) fail_with(error);
  return file;
}

std::optional<FileStatus> status_of_handle(HANDLE handle) {
  const DWORD type = ::GetFileType(handle);
  if (type == FILE_TYPE_PIPE) return FileStatus{.kind = FileKind::pipe};
  if (type == FILE_TYPE_CHAR) return FileStatus{.kind = FileKind::other};
  BY_HANDLE_FILE_INFORMATION info{};
  if (!::GetFileInformationByHandle(handle, &info)) {
    fail_with();
    return std::nullopt;
  }
  const auto joined = [](std::uint64_t high, std::uint64_t low) { return high << 32U | low; };
  const bool is_folder = (info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
  return FileStatus{
      .kind = is_folder ? FileKind::folder : FileKind::regular,
      .id = {info.dwVolumeSerialNumber,
             number_of(handle, joined(info.nFileIndexHigh, info.nFileIndexLow))},
      .size = joined(info.nFileSizeHigh, info.nFileSizeLow),
      .modified = joined(info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime),
      .permissions = (info.dwFileAttributes & FILE_ATTRIBUTE_READONLY) != 0 ? 0444U : 0666U};
}

bool set_read_only(HANDLE handle, bool is_read_only) {
  FILE_BASIC_INFO info{};
  if (!::GetFileInformationByHandleEx(handle, FileBasicInfo, &info, sizeof info)) return false;
  if (((info.FileAttributes & FILE_ATTRIBUTE_READONLY) != 0) == is_read_only) return true;
  // Zeros leave the times as they are, and would leave the attributes too.
  const DWORD changed = (info.FileAttributes & ~FILE_ATTRIBUTE_NORMAL) ^ FILE_ATTRIBUTE_READONLY;
  info = {.FileAttributes = changed != 0 ? changed : FILE_ATTRIBUTE_NORMAL};
  return ::SetFileInformationByHandle(handle, FileBasicInfo, &info, sizeof info) != 0;
}

}  // namespace tensorkeep::platform
