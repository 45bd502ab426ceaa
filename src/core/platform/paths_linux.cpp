#include "core/platform/paths.hpp"

#include <dirent.h>
#include <linux/magic.h>
#include <unistd.h>

#include <memory>

#include "core/platform/status_linux.hpp"
#include "core/platform/system_calls_linux.hpp"

namespace tensorkeep::platform {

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

bool is_descriptor_link(const std::filesystem::path& link) {
  struct statfs info{};
  return ::statfs(link.parent_path().c_str(), &info) == 0 && info.f_type == PROC_SUPER_MAGIC;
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

bool add_name(const std::filesystem::path& from, const std::filesystem::path& to) {
  return retry_interrupted([&] { return sys().link(from.c_str(), to.c_str()); }) == 0;
}

bool rename_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  return retry_interrupted([&] { return sys().rename(from.c_str(), to.c_str()); }) == 0;
}

bool remove_file(const std::filesystem::path& path) {
  return retry_interrupted([&] { return sys().unlink(path.c_str()); }) == 0;
}

bool remove_empty_folder(const std::filesystem::path& path) { return ::rmdir(path.c_str()) == 0; }

bool is_unsupported(int number) {
  return number == ENOSYS || number == EOPNOTSUPP || number == EINVAL;
}

}  // namespace tensorkeep::platform
