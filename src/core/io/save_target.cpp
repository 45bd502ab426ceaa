#include "core/io/save_target.hpp"

#include <cerrno>
#include <string>

#include "core/io/checked_calls.hpp"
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

}  // namespace

SaveTarget resolve_save_target(const fs::path& path) {
  check_path(path);
  std::error_code status;
  // Absolute, so that a change of directory during the save cannot move it.
  SaveTarget target{.path = fs::absolute(path, status)};
  if (status) throw Error::from_errno(ENOENT, "save");

  target.existing = platform::status_of(target.path);
  if (target.existing) {
    if (target.existing->kind == platform::FileKind::folder)
      throw Error::from_errno(EISDIR, "save");
    target.is_stream = target.existing->kind != platform::FileKind::regular;
  } else if (errno != ENOENT || !target.path.has_filename()) {
    throw Error::from_errno(errno, "save");
  }

  fs::path current = target.path;
  for (int links = 0; !target.is_stream && fs::is_symlink(current, status); ++links) {
    if (links == most_links) throw Error::from_errno(ELOOP, "save");
    if (platform::is_descriptor_link(current)) {
      // Writing through would destroy it first, and with it any tensors mapped from it.
      if (target.existing && target.existing->size > 0) {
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
