#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

namespace tensorkeep {

enum class MountKind : std::uint8_t { local, network, fuse };

/// An open file descriptor, closed on destruction and on `exec`.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes over `fd`, which may be negative.
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  /// On failure the result is empty, and `errno` says why.
  static Descriptor try_open(const std::filesystem::path& path, int flags, mode_t mode = 0);

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }
  /// A path to this very file, whatever has happened to its name.
  std::string proc_path() const;
  MountKind mount_kind() const;
  /// Whether the process had used half of its descriptors when it got this one.
  bool is_scarce() const;

  void write_at(std::uint64_t offset, std::span<const std::byte> bytes) const;
  /// `fsync`, where the file system has it.
  void flush() const;
  /// Throws if it fails: network file systems report failed writes here.
  void close();

 private:
  int fd_ = -1;
};

/// Whether `errno` says that a file system does not offer an operation at all.
bool is_unsupported(int number);

/// Throws if `path` holds a NUL, where system calls would cut it short.
void check_path(const std::filesystem::path& path);

/// Makes the names in a directory durable.
void flush_directory(const std::filesystem::path& directory);

}  // namespace tensorkeep
