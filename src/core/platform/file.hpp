#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <utility>

#include "core/platform/paths.hpp"

namespace tensorkeep::platform {

enum class MountKind : std::uint8_t { local, network, fuse };

enum class Mapping : std::uint8_t {
  /// Read-only.
  shared,
  /// Writable, and its changes reach nothing else.
  copy_on_write,
  /// Only for `is_resident`.
  inaccessible,
};

/// The most buffers that one read fills.
inline constexpr std::size_t most_read_parts = 256;

/// What direct reads need to be multiples of.
struct DirectAlignment {
  /// Offsets in the file, and the sizes of buffers.
  std::uint64_t block;
  std::uint64_t address;
};

/// An open file, closed on destruction and on `exec`. A call that fails returns false, a negative
/// count or something empty, and `errno` says why. Interrupted calls are tried again.
class File {
 public:
  File() = default;
  /// Takes over `handle`, which may be negative. Windows's handles fit in 32 bits.
  explicit File(int handle) : handle_(handle) {}
  File(File&& other) noexcept : handle_(std::exchange(other.handle_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~File();

  /// It does not wait for a pipe's writer.
  static File open_to_read(const std::filesystem::path& path);
  /// A symbolic link is refused.
  static File open_to_write(const std::filesystem::path& path);
  /// A pipe or a device, for `write_now`. `ENXIO` if a pipe has no reader yet.
  static File open_stream(const std::filesystem::path& path);
  static File open_folder(const std::filesystem::path& path);
  /// A new file to write. `EEXIST` if the name is taken.
  static File create(const std::filesystem::path& path, std::uint32_t permissions);
  /// A new file to write and read, which loses its name at once.
  static File create_scratch(const std::filesystem::path& path);
  /// A new file with no name, which `add_name` can give one through `own_path`.
  static File create_unnamed(const std::filesystem::path& folder, std::uint32_t permissions);
  /// The same file, for reads that pass by the page cache.
  File reopen_for_direct_reads() const;

  explicit operator bool() const { return handle_ >= 0; }
  int handle() const { return handle_; }
  /// Leaves closing it to the caller.
  int release() { return std::exchange(handle_, -1); }
  /// A path to this very file, on Linux, whatever has happened to its name.
  std::filesystem::path own_path() const;
  std::optional<FileStatus> status() const;
  MountKind mount_kind() const;
  /// A page, where the system does not say.
  DirectAlignment direct_alignment() const;
  /// Whether the process had used half of its descriptors when it got this one.
  bool is_scarce() const;

  /// Fills `parts` in order from `offset`, and returns how many bytes came: 0 at the end.
  std::int64_t read_some(std::uint64_t offset, std::span<const std::span<std::byte>> parts) const;
  /// Whether reading the byte would wait for the device. Asking may start a read-ahead.
  bool would_wait_for(std::uint64_t offset) const;
  void turn_off_read_ahead() const;
  /// `offset` is a whole number of pages. `unmap_pages` ends the mapping.
  std::span<std::byte> map(std::uint64_t offset, std::uint64_t size, Mapping mapping) const;

  std::int64_t write_some(std::uint64_t offset, std::span<const std::byte> bytes) const;
  /// Appends to a stream. `EAGAIN` or `EINTR` if it takes nothing yet.
  std::int64_t write_now(std::span<const std::byte> bytes) const;
  /// Waits at most that long for a stream to take more. With no file, it only sleeps.
  void wait_for_room(int milliseconds) const;
  bool reserve(std::uint64_t size) const;
  /// Later writes pass by the page cache, and must be of whole pages.
  bool use_direct_io() const;
  /// Later calls go through the page cache, and wait until they are done.
  void use_plain_io() const;
  /// Sends written bytes on to the device, and does not wait for them.
  void start_write_back(std::uint64_t offset, std::uint64_t size) const;
  /// As far as allowed: bucket mounts have neither, and only root may give a file away.
  void take_owner_and_permissions(const FileStatus& other) const;
  bool flush() const;
  /// Network file systems report failed writes here.
  bool close();

 private:
  static File open(const std::filesystem::path& path, int flags, std::uint32_t permissions = 0);

  int handle_ = -1;
};

/// Keeps others who ask for it out of a folder, until it is destroyed or the process ends.
class FolderLock {
 public:
  FolderLock() = default;
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  /// False while another has it. True too where there are no locks.
  bool try_take(const std::filesystem::path& folder);

 private:
  File holder_;
};

}  // namespace tensorkeep::platform
