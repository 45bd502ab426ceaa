#include <algorithm>
#include <memory>

#include "core/platform/paths.hpp"
#include "core/platform/win32_windows.hpp"

namespace tensorkeep::platform {
namespace {

bool is_link(const std::filesystem::path& path) {
  const File file =
      open_shared(long_path(path.c_str()), FILE_READ_ATTRIBUTES, FILE_FLAG_OPEN_REPARSE_POINT);
  FILE_ATTRIBUTE_TAG_INFO info{};
  // Other reparse points, such as OneDrive's, are ordinary files.
  return file &&
         ::GetFileInformationByHandleEx(handle_of(file.handle()), FileAttributeTagInfo, &info,
                                        sizeof info) &&
         (info.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
         IsReparseTagNameSurrogate(info.ReparseTag);
}

template <class Fill>
std::optional<std::filesystem::path> path_from(const Fill& fill) {
  if (auto text = text_from(fill)) return std::move(*text);
  fail_with();
  return std::nullopt;
}

}  // namespace

std::string text_of(const std::filesystem::path& path) { return to_utf8(path.native()); }

std::filesystem::path path_of(std::string_view text) { return to_wide(text); }

std::string with_slashes(std::string text) {
  std::ranges::replace(text, '\\', '/');
  return text;
}

std::optional<FileStatus> status_of(const std::filesystem::path& path) {
  const std::wstring whole = long_path(path.c_str());
  // Opening a pipe would use up its one connection.
  if (whole.starts_with(LR"(\\.\pipe\)")) return FileStatus{.kind = FileKind::pipe};
  const File file = open_shared(whole, FILE_READ_ATTRIBUTES);
  if (file) return file.status();
  // The console opens only for reading or for writing.
  return whole.starts_with(LR"(\\.\CON)") ? std::optional(FileStatus()) : std::nullopt;
}

std::optional<FileStatus> status_without_following(const std::filesystem::path& path) {
  return is_link(path) ? FileStatus() : status_of(path);
}

bool is_writable(const std::filesystem::path& path) {
  return static_cast<bool>(open_shared(long_path(path.c_str()), GENERIC_WRITE));
}

bool is_descriptor_link(const std::filesystem::path& /*path*/) { return false; }

// Windows gives the end of a chain of links, and so nothing for one that is broken.
std::optional<std::filesystem::path> link_target(const std::filesystem::path& path) {
  if (is_link(path)) return real_path(path);
  errno = EINVAL;
  return std::nullopt;
}

std::optional<std::filesystem::path> absolute_path(const std::filesystem::path& path) {
  return path_from([&](wchar_t* out, DWORD size) {
    return ::GetFullPathNameW(path.c_str(), size, out, nullptr);
  });
}

std::optional<std::filesystem::path> real_path(const std::filesystem::path& path) {
  const File file = open_shared(long_path(path.c_str()), FILE_READ_ATTRIBUTES);
  if (!file) return std::nullopt;
  return path_from([&](wchar_t* out, DWORD size) {
    return ::GetFinalPathNameByHandleW(handle_of(file.handle()), out, size, 0);
  });
}

std::optional<std::vector<std::string>> names_in(const std::filesystem::path& folder) {
  const GapLock lock;
  WIN32_FIND_DATAW entry{};
  HANDLE search = ::FindFirstFileW(long_path((folder / "*").c_str()).c_str(), &entry);
  std::vector<std::string> names;
  if (search == INVALID_HANDLE_VALUE) {
    // An empty drive has not even ".".
    if (::GetLastError() == ERROR_FILE_NOT_FOUND) return names;
    fail_with();
    return std::nullopt;
  }
  const std::unique_ptr<void, decltype(&::FindClose)> closing(search, ::FindClose);
  do {
    names.push_back(to_utf8(entry.cFileName));
  } while (::FindNextFileW(search, &entry));
  if (::GetLastError() == ERROR_NO_MORE_FILES) return names;
  fail_with();
  return std::nullopt;
}

bool make_folders(const std::filesystem::path& path) {
  if (const auto status = status_of(path)) {
    errno = ENOTDIR;
    return status->kind == FileKind::folder;
  }
  if (path.has_relative_path() && path.has_parent_path() && !make_folders(path.parent_path()))
    return false;
  if (::CreateDirectoryW(long_path(path.c_str()).c_str(), nullptr)) return true;
  const DWORD error = ::GetLastError();
  return is_kind(path, FileKind::folder) || fail_with(error) == 0;
}

bool remove_empty_folder(const std::filesystem::path& path) {
  return ::RemoveDirectoryW(long_path(path.c_str()).c_str()) || fail_with() == 0;
}

}  // namespace tensorkeep::platform
