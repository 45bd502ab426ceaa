#include "io/staged_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <random>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/system_calls.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

fs::path temporary_name_beside(const fs::path& target) {
  std::random_device random;
  return target.parent_path() / fmt::format(".tensorkeep-{:08x}{:08x}.tmp", random(), random());
}

/// Never wider than the old file's, even before `fchmod`.
mode_t creation_mode(const SaveTarget& target) {
  return target.existing ? target.existing->st_mode & 0777U : 0666U;
}

Descriptor create_named(const fs::path& path, mode_t mode) {
  Descriptor file = Descriptor::try_open(path, O_WRONLY | O_CREAT | O_EXCL, mode);
  if (!file) throw Error::from_errno(errno, "create a file in its folder");
  return file;
}

Descriptor try_create_unnamed(const fs::path& folder, mode_t mode) {
  Descriptor file = Descriptor::try_open(folder, O_WRONLY | O_TMPFILE, mode);
  // It can only be named later through /proc, and not every FUSE server has links.
  const bool nameable = file && file.mount_kind() == MountKind::local &&
                        ::access(file.proc_path().c_str(), F_OK) == 0;
  return nameable ? std::move(file) : Descriptor();
}

}  // namespace

StagedFile::StagedFile(SaveTarget target)
    : target_(std::move(target)),
      file_(try_create_unnamed(target_.path.parent_path(), creation_mode(target_))) {
  if (!file_) {
    fs::path name = temporary_name_beside(target_.path);
    file_ = create_named(name, creation_mode(target_));
    name_ = std::move(name);
  }
  take_over_permissions();
}

StagedFile::~StagedFile() {
  file_ = Descriptor();
  if (has_name()) sys().unlink(name_.c_str());
}

void StagedFile::take_over_permissions() const {
  if (!target_.existing) return;
  // Best effort: bucket mounts have neither call, and only root may give a file away.
  const struct stat& old = *target_.existing;
  if (::fchown(file_.get(), old.st_uid, old.st_gid) != 0) {
    [[maybe_unused]] const int ignored = ::fchown(file_.get(), static_cast<uid_t>(-1), old.st_gid);
  }
  sys().fchmod(file_.get(), creation_mode(target_));
}

bool StagedFile::link_into_folder() {
  const std::string self = file_.proc_path();
  if (!target_.existing && sys().link(self.c_str(), target_.path.c_str()) == 0) return true;
  fs::path name = temporary_name_beside(target_.path);
  if (sys().link(self.c_str(), name.c_str()) != 0) {
    throw Error::from_errno(errno, "add the new file to its folder");
  }
  name_ = std::move(name);
  return false;
}

void StagedFile::publish(bool durable) {
  const bool in_place = !has_name() && link_into_folder();
  file_.close();
  if (!in_place) {
    if (retry_interrupted([&] { return sys().rename(name_.c_str(), target_.path.c_str()); }) == 0) {
      name_.clear();
    } else if (is_unsupported(errno) || errno == EPERM || errno == EXDEV) {
      replace_by_copy(durable);
    } else {
      throw Error::from_errno(errno, "move the new file into place");
    }
  }
  if (durable) flush_directory(target_.path.parent_path());
}

// For mounts without rename. One whole file exists throughout: the old one, then the staged one.
void StagedFile::replace_by_copy(bool durable) {
  const auto staged = open_file(name_);
  // Removed rather than overwritten, which would change tensors mapped from it.
  if (sys().unlink(target_.path.c_str()) != 0 && errno != ENOENT) {
    throw Error::from_errno(errno, "replace the old file");
  }
  fs::path kept = std::exchange(name_, {});
  try {
    Descriptor copy = create_named(target_.path, creation_mode(target_));
    std::uint64_t offset = 0;
    staged->scan({0, staged->size()}, [&](std::span<const std::byte> bytes) {
      copy.write_at(offset, bytes);
      offset += bytes.size();
    });
    if (durable) copy.flush();
    copy.close();
  } catch (const Error& error) {
    sys().unlink(target_.path.c_str());
    fail(ErrorCode::io, "{}. This mount cannot rename; the new file is whole at {}", error.cause(),
         printable(kept.native()));
  }
  name_ = std::move(kept);
}

}  // namespace tensorkeep
