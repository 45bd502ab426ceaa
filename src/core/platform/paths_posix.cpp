#include <dirent.h>
#include <unistd.h>

#include <memory>

#include "core/platform/paths.hpp"
#include "core/platform/status_posix.hpp"
#include "core/platform/system_calls.hpp"

namespace tensorkeep::platform {
namespace {

bool has_succeeded(const std::error_code& status) {
  if (status) errno = status.value();
  return !status;
}

}  // namespace

std::string text_of(const std::filesystem::path& path) { return path.native(); }

std::filesystem::path path_of(std::string_view text) { return text; }

std::string with_slashes(std::string text) { return text; }

std::optional<FileStatus> status_of(const std::filesystem::path& path) {
  struct stat info{};
  if (::stat(path.c_str(), &info) != 0) return std::nullopt;
  return status_from(info);
}

std::optional<FileStatus> status_without_following(const std::filesystem::path& path) {
  struct stat info{};
  if (::lstat(path.c_str(), &info) != 0) return std::nullopt;
  return status_from(info);
}

bool is_writable(const std::filesystem::path& path) { return ::access(path.c_str(), W_OK) == 0; }

std::optional<std::filesystem::path> link_target(const std::filesystem::path& path) {
  std::error_code status;
  const std::filesystem::path target = std::filesystem::read_symlink(path, status);
  if (!has_succeeded(status)) return std::nullopt;
  return path.parent_path() / target;
}

std::optional<std::filesystem::path> absolute_path(const std::filesystem::path& path) {
  std::error_code status;
  std::filesystem::path whole = std::filesystem::absolute(path, status);
  // Libraries disagree on whether an empty path has an absolute form.
  if (path.empty()) status = std::make_error_code(std::errc::invalid_argument);
  return has_succeeded(status) ? std::optional(std::move(whole)) : std::nullopt;
}

std::optional<std::filesystem::path> real_path(const std::filesystem::path& path) {
  std::error_code status;
  std::filesystem::path real = std::filesystem::canonical(path, status);
  return has_succeeded(status) ? std::optional(std::move(real)) : std::nullopt;
}

bool make_folders(const std::filesystem::path& path) {
  std::error_code status;
  std::filesystem::create_directories(path, status);
  return has_succeeded(status);
}

std::optional<std::vector<std::string>> names_in(const std::filesystem::path& folder) {
  // Not `directory_iterator`, which ends the process if memory runs out.
  const std::unique_ptr<DIR, int (*)(DIR*)> opened(::opendir(folder.c_str()), ::closedir);
  if (!opened) return std::nullopt;
  std::vector<std::string> names;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(opened.get());
    if (entry == nullptr) break;
    names.emplace_back(entry->d_name);
  }
  if (errno != 0) return std::nullopt;
  return names;
}

bool remove_empty_folder(const std::filesystem::path& path) { return ::rmdir(path.c_str()) == 0; }

}  // namespace tensorkeep::platform
