#include "core/io/staged_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "core/base/fail.hpp"
#include "core/base/random.hpp"
#include "core/base/text.hpp"
#include "core/io/system_calls.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

fs::path temporary_name_beside(const fs::path& target) {
  return target.parent_path() / fmt::format(".tensorkeep-{:016x}.tmp", random_bits());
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

Descriptor reopen(const fs::path& path) {
  Descriptor file = Descriptor::try_open(path, O_WRONLY | O_NOFOLLOW);
  if (!file) throw Error::from_errno(errno, "open its temporary file again");
  return file;
}

Descriptor try_create_unnamed(const fs::path& folder, mode_t mode) {
  Descriptor file = Descriptor::try_open(folder, O_WRONLY | O_TMPFILE, mode);
  // It can only be named later through /proc, and not every FUSE server has links.
  const bool nameable = file && file.mount_kind() == MountKind::local && !file.is_scarce() &&
                        ::access(file.proc_path().c_str(), F_OK) == 0;
  return nameable ? std::move(file) : Descriptor();
}

void take_over_permissions(const Descriptor& file, const SaveTarget& target) {
  if (!target.existing) return;
  // Best effort: bucket mounts have neither call, and only root may give a file away.
  const struct stat& old = *target.existing;
  const auto give_to = [&](uid_t user) {
    return retry_interrupted([&] { return ::fchown(file.get(), user, old.st_gid); }) == 0;
  };
  if (!give_to(old.st_uid)) give_to(static_cast<uid_t>(-1));
  retry_interrupted([&] { return sys().fchmod(file.get(), creation_mode(target)); });
}

/// Front to back, so that a copy cut short is invalid by its length.
void write_copy(const Source& staged, const fs::path& path, const SaveTarget& target,
                bool durable) {
  Descriptor copy = create_named(path, creation_mode(target));
  take_over_permissions(copy, target);
  std::uint64_t offset = 0;
  staged.scan({0, staged.size()}, [&](std::span<const std::byte> bytes) {
    copy.write_at(offset, bytes);
    offset += bytes.size();
  });
  if (durable) copy.flush();
  copy.close();
}

bool remove_file(const fs::path& path) {
  return retry_interrupted([&] { return sys().unlink(path.c_str()); }) == 0;
}

/// How mounts without `link` or `rename` answer them.
bool is_refused(int number) { return is_unsupported(number) || number == EPERM || number == EXDEV; }

}  // namespace

StagedFile::StagedFile(SaveTarget target)
    : target_(std::move(target)),
      file_(try_create_unnamed(target_.path.parent_path(), creation_mode(target_))) {
  if (!file_) {
    fs::path name = temporary_name_beside(target_.path);
    file_ = create_named(name, creation_mode(target_));
    name_ = std::move(name);
    // To a bucket mount, closing a file ends it.
    if (file_.is_scarce() && file_.mount_kind() != MountKind::fuse &&
        ::access(name_.c_str(), W_OK) == 0) {
      file_ = Descriptor();
      return;
    }
  }
  take_over_permissions(file_, target_);
}

std::shared_ptr<const Descriptor> StagedFile::descriptor() const {
  if (file_) return {std::shared_ptr<void>(), &file_};
  return std::make_shared<Descriptor>(reopen(name_));
}

StagedFile::~StagedFile() {
  file_ = Descriptor();
  if (has_name()) remove_file(name_);
}

bool StagedFile::link_into_folder(bool durable) {
  const std::string self = file_.proc_path();
  const auto link_as = [&](const fs::path& name) {
    return retry_interrupted([&] { return sys().link(self.c_str(), name.c_str()); }) == 0;
  };
  if (!target_.existing && link_as(target_.path)) return true;
  name_ = temporary_name_beside(target_.path);
  if (link_as(name_)) return false;
  if (!is_refused(errno)) throw Error::from_errno(errno, "add the new file to its folder");
  // Sandboxes can allow unnamed files and still forbid links.
  write_copy(*open_file(self), name_, target_, durable);
  return false;
}

void StagedFile::seal(bool durable) {
  if (!file_) {
    file_ = reopen(name_);
    take_over_permissions(file_, target_);
  }
  if (durable) file_.flush();
  // Network mounts report failed writes now, and bucket mounts upload now.
  if (has_name()) file_.close();
  is_sealed_ = true;
}

void StagedFile::publish(bool durable) {
  const bool in_place = !has_name() && link_into_folder(durable);
  if (file_) file_.close();
  if (!in_place) {
    if (retry_interrupted([&] { return sys().rename(name_.c_str(), target_.path.c_str()); }) == 0) {
      name_.clear();
    } else if (is_refused(errno)) {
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
  if (!remove_file(target_.path) && errno != ENOENT) {
    throw Error::from_errno(errno, "replace the old file");
  }
  fs::path kept = std::exchange(name_, {});
  try {
    write_copy(*staged, target_.path, target_, durable);
  } catch (const Error& error) {
    remove_file(target_.path);
    throw Error::from_errno(
        error.system_error() != 0 ? error.system_error() : EIO,
        fmt::format("copy the new file, which is whole at {}, into place on a mount with no rename",
                    printable(kept.native())));
  }
  name_ = std::move(kept);
}

}  // namespace tensorkeep
