#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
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

/// Whether some names stand for devices, drives or other files, as "NUL" and "a:b" do.
#ifdef _WIN32
inline constexpr bool has_windows_names = true;
#else
inline constexpr bool has_windows_names = false;
#endif

// As text, a path is its bytes. On Windows it is UTF-8. Convert
// only with these, and ask only the functions below about a file: on Windows, `std::filesystem`
// knows neither long paths, nor shares, nor links.
std::string text_of(const std::filesystem::path& path);
std::filesystem::path path_of(std::string_view text);
/// The text of a local path, with slashes between its parts on every system.
std::string with_slashes(std::string text);

/// Follows symbolic links.
std::optional<FileStatus> status_of(const std::filesystem::path& path);
/// A symbolic link is of the kind `other`.
std::optional<FileStatus> status_without_following(const std::filesystem::path& path);
/// False too if nothing is there.
bool is_kind(const std::filesystem::path& path, FileKind kind);
bool is_writable(const std::filesystem::path& path);
/// Whether the path stands for an open file of a process, as /dev/fd/1 does.
bool is_descriptor_link(const std::filesystem::path& path);
/// Where a symbolic link leads, which may be to another. Empty for anything else.
std::optional<std::filesystem::path> link_target(const std::filesystem::path& path);
std::optional<std::filesystem::path> absolute_path(const std::filesystem::path& path);
/// Absolute, and through no link.
std::optional<std::filesystem::path> real_path(const std::filesystem::path& path);
/// In any order, and perhaps with "." and "..".
std::optional<std::vector<std::string>> names_in(const std::filesystem::path& folder);

/// Gives a file a second name. A symbolic link at `from` is followed.
bool add_name(const std::filesystem::path& from, const std::filesystem::path& to);
bool rename_file(const std::filesystem::path& from, const std::filesystem::path& to);
bool remove_file(const std::filesystem::path& path);
/// With those around it. It may be there already.
bool make_folders(const std::filesystem::path& path);
bool remove_empty_folder(const std::filesystem::path& path);

/// Whether this `errno` says that a file system does not offer an operation at all.
bool is_unsupported(int number);
/// Whether it says that the disk or a quota is full.
bool is_out_of_space(int number);

}  // namespace tensorkeep::platform
