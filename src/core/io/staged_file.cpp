#include "core/io/staged_file.hpp"

#include <cerrno>
#include <utility>

#include "core/base/fail.hpp"
#include "core/base/text.hpp"
#include "core/io/checked_calls.hpp"
#include "core/platform/paths.hpp"
#include "core/platform/random.hpp"
#include "tensorkeep/source.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

fs::path temporary_name_beside(const fs::path& target) {
  return target.parent_path() /
         platform::path_of(fmt::format(".tensorkeep-{:016x}.tmp", platform::random_bits()));
}

/// Never wider than the old file's, even before it takes those over.
std::uint32_t creation_mode(const SaveTarget& target) {
  return target.existing ? target.existing->permissions : 0666U;
}

platform::File create_named(const fs::path& path, std::uint32_t mode) {
  platform::File file = platform::File::create(path, mode);
  if (!file) throw Error::from_errno(errno, "create a file in its folder");
  return file;
}

platform::File reopen(const fs::path& path) {
  platform::File file = platform::File::open_to_write(path);
  if (!file) throw Error::from_errno(errno, "open its temporary file again");
  return file;
}

platform::File try_create_unnamed(const fs::path& folder, std::uint32_t mode) {
  platform::File file = platform::File::create_unnamed(folder, mode);
  // With no name, it could not be closed and opened again.
  return file.is_scarce() ? platform::File() : std::move(file);
}

void take_over_permissions(const platform::File& file, const SaveTarget& target) {
  if (target.existing) file.take_owner_and_permissions(*target.existing);
}

/// Front to back, so that a copy cut short is invalid by its length.
void write_copy(const Source& staged, const fs::path& path, const SaveTarget& target,
                bool durable) {
  platform::File copy = create_named(path, creation_mode(target));
  take_over_permissions(copy, target);
  std::uint64_t offset = 0;
  staged.scan({0, staged.size()}, [&](std::span<const std::byte> bytes) {
    write_at(copy, offset, bytes);
    offset += bytes.size();
  });
  if (durable) flush_file(copy);
  close_written(copy);
}

/// How mounts without `link` or `rename` answer them.
bool is_refused(int number) {
  return platform::is_unsupported(number) || number == EPERM || number == EXDEV;
}

}  // namespace

StagedFile::StagedFile(SaveTarget target)
    : target_(std::move(target)),
      file_(try_create_unnamed(target_.path.parent_path(), creation_mode(target_))) {
  if (!file_) {
    fs::path name = temporary_name_beside(target_.path);
    file_ = create_named(name, creation_mode(target_));
    name_ = std::move(name);
    // To a bucket mount, closing a file ends it.
    if (file_.is_scarce() && file_.mount_kind() != platform::MountKind::fuse &&
        platform::is_writable(name_)) {
      file_ = platform::File();
      return;
    }
  }
  take_over_permissions(file_, target_);
}

std::shared_ptr<const platform::File> StagedFile::descriptor() const {
  if (file_) return {std::shared_ptr<void>(), &file_};
  return std::make_shared<platform::File>(reopen(name_));
}

StagedFile::~StagedFile() {
  file_ = platform::File();
  if (has_name()) platform::remove_file(name_);
}

bool StagedFile::link_into_folder(bool durable) {
  const fs::path self = file_.own_path();
  const auto link_as = [&](const fs::path& name) { return platform::add_name(self, name); };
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
  if (durable) flush_file(file_);
  // Network mounts report failed writes now, and bucket mounts upload now.
  if (has_name()) close_written(file_);
  is_sealed_ = true;
}

void StagedFile::publish(bool durable) {
  const bool in_place = !has_name() && link_into_folder(durable);
  if (file_) close_written(file_);
  if (!in_place) {
    if (platform::rename_file(name_, target_.path)) {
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
  if (!platform::remove_file(target_.path) && errno != ENOENT) {
    throw Error::from_errno(errno, "replace the old file");
  }
  fs::path kept = std::exchange(name_, {});
  try {
    write_copy(*staged, target_.path, target_, durable);
  } catch (const Error& error) {
    platform::remove_file(target_.path);
    throw Error::from_errno(
        error.system_error() != 0 ? error.system_error() : EIO,
        fmt::format("copy the new file, which is whole at {}, into place on a mount with no rename",
                    printable(name_of(kept))));
  }
  name_ = std::move(kept);
}

}  // namespace tensorkeep
