#include "core/io/local_store.hpp"

#include <sys/stat.h>

#include "core/base/fail.hpp"
#include "core/io/file_output.hpp"
#include "core/io/file_source.hpp"
#include "core/io/folder.hpp"
#include "core/io/system_calls.hpp"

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
  if (retry_interrupted([&] { return sys().unlink(path.c_str()); }) != 0 && errno != ENOENT)
    throw Error::from_errno(errno, "remove").in_file(file.text());
}

bool LocalStore::is_folder(const Location& location) const {
  std::error_code ignored;
  return std::filesystem::is_directory(location.path(), ignored);
}

bool LocalStore::is_file(const Location& location) const {
  std::error_code ignored;
  return std::filesystem::is_regular_file(location.path(), ignored);
}

std::shared_ptr<const Folder> LocalStore::folder(const Location& location, bool read_ahead) const {
  return local_folder(location.path(), read_ahead);
}

std::string LocalStore::identity(const Location& location) const {
  struct stat info{};
  if (::stat(location.empty() ? "." : location.path().c_str(), &info) != 0) return {};
  return fmt::format("{}:{}", info.st_dev, info.st_ino);
}

bool LocalStore::is_current(const Source& file, const Location& location) const {
  const auto* local = dynamic_cast<const FileSource*>(&file);
  return local == nullptr || local->is_still_at(location.path());
}

}  // namespace tensorkeep
