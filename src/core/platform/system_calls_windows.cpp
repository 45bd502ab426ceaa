#include <algorithm>

#include "core/platform/system_calls.hpp"
#include "core/platform/win32_windows.hpp"

namespace tensorkeep::platform {
namespace {

// Network shares refuse larger requests.
constexpr std::size_t most_moved = std::size_t{32} << 20U;

DWORD clamped(std::size_t size) { return static_cast<DWORD>(std::min(size, most_moved)); }

int open_handle(NativePath path, int flags, mode_t /*mode*/) {
  const bool is_stream = (flags & O_WRONLY) != 0 && (flags & O_NONBLOCK) != 0;
  const bool is_folder = (flags & O_DIRECTORY) != 0;
  // A folder is opened to be flushed, which counts as writing.
  const DWORD access = (flags & O_RDWR) != 0                  ? GENERIC_READ | GENERIC_WRITE
                       : (flags & O_WRONLY) != 0 || is_folder ? GENERIC_WRITE | FILE_READ_ATTRIBUTES
                                                              : GENERIC_READ;
  DWORD options = 0;
  // Otherwise Windows lets only one thread at a time read or write through the handle.
  if (!is_stream && !is_folder) options |= FILE_FLAG_OVERLAPPED;
  if ((flags & O_NOFOLLOW) != 0) options |= FILE_FLAG_OPEN_REPARSE_POINT;
  if ((flags & O_TEMPORARY) != 0) options |= FILE_FLAG_DELETE_ON_CLOSE;
  if ((flags & O_CREAT) == 0) return open_shared(long_path(path), access, options).release();
  HANDLE handle = ::CreateFileW(long_path(path).c_str(), access, share_all, nullptr, CREATE_NEW,
                                options, nullptr);
  return handle == INVALID_HANDLE_VALUE ? fail_with() : HandleToLong(handle);
}

/// Reads or writes at an offset, and waits until that is done.
class Positioned {
 public:
  explicit Positioned(int fd) : file_(handle_of(fd)) {}
  Positioned(const Positioned&) = delete;
  Positioned& operator=(const Positioned&) = delete;
  ~Positioned() { ::CloseHandle(event_); }

  template <class Call, class Data>
  ssize_t move(Call call, Data* data, std::size_t size, off_t offset) const {
    if (event_ == nullptr) return errno = ENOMEM, -1;
    OVERLAPPED request{};
    request.Offset = static_cast<DWORD>(offset);
    request.OffsetHigh = static_cast<DWORD>(offset >> 32);
    request.hEvent = event_;
    DWORD count = 0;
    if ((call(file_, data, clamped(size), nullptr, &request) ||
         ::GetLastError() == ERROR_IO_PENDING) &&
        ::GetOverlappedResult(file_, &request, &count, TRUE))
      return count;
    return ::GetLastError() == ERROR_HANDLE_EOF ? 0 : fail_with();
  }

 private:
  HANDLE file_;
  // Its own, since that of the file would tell of other threads' requests too.
  HANDLE event_ = ::CreateEventW(nullptr, TRUE, FALSE, nullptr);
};

ssize_t read_parts(int fd, const iovec* parts, int count, off_t offset) {
  const Positioned file(fd);
  ssize_t done = 0;
  for (const iovec& part : std::span(parts, count)) {
    const ssize_t got = file.move(::ReadFile, part.iov_base, part.iov_len, offset + done);
    if (got < 0) return done > 0 ? done : -1;
    done += got;
    if (static_cast<std::size_t>(got) < part.iov_len) break;
  }
  return done;
}

ssize_t write_at_offset(int fd, const void* data, std::size_t size, off_t offset) {
  return Positioned(fd).move(::WriteFile, data, size, offset);
}

ssize_t write_to_stream(int fd, const void* data, std::size_t size) {
  DWORD count = 0;
  if (!::WriteFile(handle_of(fd), data, clamped(size), &count, nullptr)) return fail_with();
  return count;
}

int flush_to_device(int fd) {
  if (::FlushFileBuffers(handle_of(fd))) return 0;
  const DWORD error = ::GetLastError();
  // Devices, and the folders of some file systems, refuse it each in their own way.
  const auto status = status_of_handle(handle_of(fd));
  const bool is_refusal = error == ERROR_ACCESS_DENIED || error == ERROR_INVALID_HANDLE;
  return fail_with(is_refusal && status && status->kind != FileKind::regular ? ERROR_NOT_SUPPORTED
                                                                             : error);
}

int reserve_space(int fd, off_t size) {
  // A write that extends a file keeps all others waiting.
  FILE_END_OF_FILE_INFO info{};
  info.EndOfFile.QuadPart = size;
  return ::SetFileInformationByHandle(handle_of(fd), FileEndOfFileInfo, &info, sizeof info)
             ? 0
             : fail_with();
}

}  // namespace

MountKind mount_kind_of(int fd) {
  FILE_REMOTE_PROTOCOL_INFO info{};
  return ::GetFileInformationByHandleEx(handle_of(fd), FileRemoteProtocolInfo, &info, sizeof info)
             ? MountKind::network
             : MountKind::local;
}

SystemCalls& sys() {
  static constinit SystemCalls calls{
      .open = open_handle,
      .close = [](int fd) { return ::CloseHandle(handle_of(fd)) ? 0 : fail_with(); },
      .preadv = read_parts,
      .pwrite = write_at_offset,
      .write = write_to_stream,
      .fsync = flush_to_device,
      .fallocate = reserve_space,
      .fchmod =
          [](int fd, mode_t mode) {
            return set_read_only(handle_of(fd), (mode & 0200) == 0) ? 0 : fail_with();
          },
      .set_flags = [](int /*fd*/, int /*flags*/) { return 0; },
      .link =
          [](NativePath from, NativePath to) {
            const bool is_made =
                ::CreateHardLinkW(long_path(to).c_str(), long_path(from).c_str(), nullptr);
            return is_made ? 0 : fail_with();
          },
      .rename = replace_file,
      .unlink = delete_file,
      .mount_kind = mount_kind_of,
  };
  return calls;
}

ResourceCalls& resources() {
  static constinit ResourceCalls calls{
      .map_pages =
          [](std::size_t size) {
            return ::VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
          },
      .start_thread = [](const std::function<void()>& work) { return Thread(work); },
  };
  return calls;
}

}  // namespace tensorkeep::platform
