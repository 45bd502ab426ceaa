#include "io/folder.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace tensorkeep {
namespace {

namespace fs = std::filesystem;

class LocalFolder final : public Folder {
 public:
  explicit LocalFolder(fs::path path) : path_(std::move(path)) {}

 private:
  std::shared_ptr<const Source> open_checked(std::string_view name) const override {
    return open_file(path_ / name);
  }

  fs::path path_;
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

std::shared_ptr<const Folder> local_folder(fs::path path) {
  return std::make_shared<LocalFolder>(std::move(path));
}

}  // namespace tensorkeep
