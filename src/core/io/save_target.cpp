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
  const fs::path folder = platform::real_path(file.parent_path()).value_or("");
  if (folder.filename() != "blobs") return false;
  const std::string name = name_of(file.filename());
  const bool named_by_hash =
      name.size() >= 40 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
  return named_by_hash ||
         platform::is_kind(folder.parent_path() / "snapshots", platform::FileKind::folder);
}

}  // namespace

SaveTarget resolve_save_target(const fs::path& path) {
  check_path(path);
  // Absolute, so that a change of directory during the save cannot move it.
  SaveTarget target{.path = platform::absolute_path(path).value_or("")};
  if (target.path.empty()) throw Error::from_errno(ENOENT, "save");

  target.existing = platform::status_of(target.path);
  if (target.existing) {
    if (target.existing->kind == platform::FileKind::folder)
      throw Error::from_errno(EISDIR, "save");
    target.is_stream = target.existing->kind != platform::FileKind::regular;
  } else if (errno != ENOENT || !target.path.has_filename()) {
    throw Error::from_errno(errno, "save");
  }

  fs::path current = target.path;
  for (int links = 0; !target.is_stream; ++links) {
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
    const auto next = platform::link_target(current);
    if (!next && (errno == ENOENT || platform::is_unsupported(errno))) break;
    if (!next) throw Error::from_errno(errno, "follow the link");
    if (links == most_links) throw Error::from_errno(ELOOP, "save");
    current = *next;
    if (is_hub_blob(current)) return target;
  }
  if (!target.is_stream) target.path = current;
  return target;
}

}  // namespace tensorkeep
