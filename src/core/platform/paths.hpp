#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// What the system does with a file by its name. A call that fails returns false or nothing, and
// `errno` says why. Interrupted calls are tried again.
namespace tensorkeep::platform {

enum class FileKind : std::uint8_t { regular, folder, pipe, other };

/// The same for every name of one file.
struct FileId {
  std::uint64_t device = 0;
  std::uint64_t number = 0;

  bool operator==(const FileId&) const = default;
};

struct FileStatus {
  FileKind kind = FileKind::other;
  FileId id;
  std::uint64_t size = 0;
  /// Only for telling whether the file has changed.
  std::uint64_t modified = 0;
  std::uint32_t permissions = 0;
  std::uint32_t owner = 0;
  std::uint32_t group = 0;
};

/// Follows symbolic links.
std::optional<FileStatus> status_of(const std::filesystem::path& path);
/// A symbolic link is of the kind `other`.
std::optional<FileStatus> status_without_following(const std::filesystem::path& path);
bool is_writable(const std::filesystem::path& path);
/// Whether the link stands for an open file of a process, as /dev/stdout does.
bool is_descriptor_link(const std::filesystem::path& link);
/// In any order, and perhaps with "." and "..".
std::optional<std::vector<std::string>> names_in(const std::filesystem::path& folder);

/// Gives a file a second name. A symbolic link at `from` is followed.
bool add_name(const std::filesystem::path& from, const std::filesystem::path& to);
bool rename_file(const std::filesystem::path& from, const std::filesystem::path& to);
bool remove_file(const std::filesystem::path& path);
bool remove_empty_folder(const std::filesystem::path& path);

/// Whether this `errno` says that a file system does not offer an operation at all.
bool is_unsupported(int number);

}  // namespace tensorkeep::platform
