#include "core/io/local_store.hpp"

#include <cerrno>

#include "core/base/fail.hpp"
#include "core/io/checked_calls.hpp"
#include "core/io/file_output.hpp"
#include "core/io/file_source.hpp"
#include "core/io/folder.hpp"

namespace tensorkeep {

std::shared_ptr<const Source> LocalStore::open(const Location& file, bool read_ahead) const {
  return std::make_shared<FileSource>(file.path(), read_ahead);
}

Listing LocalStore::list(const Location& folder) const {
  return local_folder(folder.path())->list();
}

std::unique_ptr<Output> LocalStore::create(const Location& file,
                                           const OutputOptions& options) const {
  return create_file_output(file.path(), options);
}

void LocalStore::remove(const Location& file) const {
  const std::filesystem::path path = file.path();
  check_path(path);
  if (!platform::remove_file(path) && errno != ENOENT)
    throw Error::from_errno(errno, "remove").in_file(file.text());
}

bool LocalStore::is_folder(const Location& location) const {
  return platform::is_kind(location.path(), platform::FileKind::folder);
}

bool LocalStore::is_file(const Location& location) const {
  return platform::is_kind(location.path(), platform::FileKind::regular);
}

std::shared_ptr<const Folder> LocalStore::folder(const Location& location, bool read_ahead) const {
  return local_folder(location.path(), read_ahead);
}

std::string LocalStore::identity(const Location& location) const {
  const auto status = platform::status_of(location.empty() ? "." : location.path());
  return status ? fmt::format("{}:{}", status->id.device, status->id.number) : "";
}

bool LocalStore::is_current(const Source& file, const Location& location) const {
  const auto* local = dynamic_cast<const FileSource*>(&file);
  return local == nullptr || local->is_still_at(location.path());
}

}  // namespace tensorkeep
