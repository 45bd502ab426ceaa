#pragma once

#include <windows.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/platform/file.hpp"

// What the files for Windows share.

namespace tensorkeep::platform {

inline HANDLE handle_of(int fd) { return LongToHandle(fd); }
/// Takes over the handle. Null and `INVALID_HANDLE_VALUE` give an empty file.
inline File file_of(HANDLE handle) { return File(handle == nullptr ? -1 : HandleToLong(handle)); }

/// What the start of a mapping is a multiple of, in the file and in memory.
inline constexpr std::uint64_t view_alignment = std::uint64_t{64} << 10U;

/// Sets `errno` to what is closest to an error of Windows's, and returns -1.
int fail_with(DWORD error = ::GetLastError());

std::wstring to_wide(std::string_view utf8);
std::string to_utf8(std::wstring_view wide);

/// Calls a function that fills a buffer with text, or else returns the size that it needs.
template <class Fill>
std::optional<std::wstring> text_from(const Fill& fill) {
  for (std::wstring text(MAX_PATH, L'\0');;) {
    const DWORD size = fill(text.data(), static_cast<DWORD>(text.size()));
    if (size == 0) return std::nullopt;
    const bool fits = size < text.size();
    text.resize(fits ? size : size + 1);
    if (fits) return text;
  }
}

/// The form of a path that may be longer than 260 characters.
std::wstring long_path(const wchar_t* path);

/// Others may still read, write, rename and remove it. It may be a folder.
File open_shared(const std::wstring& path, DWORD access, DWORD flags = 0);
inline constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

std::optional<FileStatus> status_of_handle(HANDLE handle);
bool set_read_only(HANDLE handle, bool is_read_only);

/// Held while a name is briefly missing, because `replace_file` needs two steps. Whoever lists a
/// folder, or misses a file, looks while holding it, so no tensorkeep of this session sees the gap.
class GapLock {
 public:
  GapLock();
  GapLock(const GapLock&) = delete;
  GapLock& operator=(const GapLock&) = delete;
  ~GapLock();

 private:
  HANDLE mutex_;
};

/// The table's `rename` and `unlink`, which work while others have the file open or mapped.
int replace_file(const wchar_t* from, const wchar_t* to);
int delete_file(const wchar_t* path);

}  // namespace tensorkeep::platform
