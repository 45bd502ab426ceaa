#include "core/io/save_target.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <cerrno>
#include <string>

#include "core/io/descriptor.hpp"
#include "tensorkeep/error.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

constexpr int most_links = 40;

bool is_hub_blob(const fs::path& file) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(file.parent_path(), ignored);
  if (folder.filename() != "blobs") return false;
  const std::string name = file.filename().native();
  const bool named_by_hash =
      name.size() >= 40 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
  return named_by_hash || fs::is_directory(folder.parent_path() / "snapshots", ignored);
}

bool is_descriptor_link(const fs::path& link) {
  struct statfs info{};
  return ::statfs(link.parent_path().c_str(), &info) == 0 && info.f_type == PROC_SUPER_MAGIC;
}

}  // namespace

SaveTarget resolve_save_target(const fs::path& path) {
  check_path(path);
  std::error_code status;
  // Absolute, so that a change of directory during the save cannot move it.
  SaveTarget target{.path = fs::absolute(path, status)};
  if (status) throw Error::from_errno(ENOENT, "save");

  struct stat info{};
  if (::stat(target.path.c_str(), &info) == 0) {
    if (S_ISDIR(info.st_mode)) throw Error::from_errno(EISDIR, "save");
    target.existing = info;
    target.is_stream = !S_ISREG(info.st_mode);
  } else if (errno != ENOENT || !target.path.has_filename()) {
    throw Error::from_errno(errno, "save");
  }

  fs::path current = target.path;
  for (int links = 0; !target.is_stream && fs::is_symlink(current, status); ++links) {
    if (links == most_links) throw Error::from_errno(ELOOP, "save");
    if (is_descriptor_link(current)) {
      // Writing through would destroy it first, and with it any tensors mapped from it.
      if (target.existing && target.existing->st_size > 0) {
        throw Error(ErrorCode::invalid_argument,
                    "this descriptor leads to a file that is not empty, which cannot be replaced "
                    "safely through it. Name the file itself");
      }
      target.is_stream = true;
      break;
    }
    current = current.parent_path() / fs::read_symlink(current, status);
    if (status) throw Error::from_errno(status.value(), "follow the link");
    if (is_hub_blob(current)) return target;
  }
  if (!target.is_stream) target.path = current;
  return target;
}

}  // namespace tensorkeep
