#include "io/folder.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/file_source.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

class LocalFolder final : public Folder {
 public:
  LocalFolder(fs::path path, bool read_ahead) : path_(std::move(path)), read_ahead_(read_ahead) {}

 private:
  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    return std::make_shared<FileSource>(path_ / name, read_ahead_);
  }

  fs::path path_;
  bool read_ahead_;
};

}  // namespace

std::shared_ptr<const Source> Folder::open(std::string_view name) const {
  const fs::path path(name);
  if (name.empty() || name.find('\0') != std::string_view::npos || path.is_absolute() ||
      std::count(path.begin(), path.end(), "..") > 0) {
    fail(ErrorCode::unsafe_content,
         "it refers to {}, which is not a name inside its folder. Put that file in the folder, and "
         "refer to it by its name",
         quote(name));
  }
  return open_checked(name);
}

std::shared_ptr<const Source> Folder::open_if_there(std::string_view name) const {
  try {
    return open(name);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    return nullptr;
  }
}

std::shared_ptr<const Folder> local_folder(fs::path path, bool read_ahead) {
  return std::make_shared<LocalFolder>(std::move(path), read_ahead);
}

}  // namespace tensorkeep
